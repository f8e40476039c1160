// Gets a seat's prefix from another node: posts pulls, commits what lands, and gives up on the
// rest. A seat that awaits blocks is resident and in no batch. None of this may run during a step.
#pragma once

#include "scheduler/admission.h"

namespace hl {

// The seat's next block has passed validation or has a twin here, so it is as good as computed.
HL_FN void gain_next_block(State& s, uint32_t seat) {
  publish_next_block(s, seat);
  s.seats.computed[seat] += HL_BLOCK_TOKENS;
  s.seats.unserved_ns[seat] = 0;
  note_cached(s, seat);
}

HL_FN void hear_report(State& s, uint32_t index, uint64_t elapsed_ns) {
  Pulls& pulls = s.pulls;
  Pull& pull = pulls.all[index];
  const PullReport report = pulls.report(index);
  const auto unreserve_next = [&] {
    s.pool.release(pulls.blocks[index][pull.landed++]);
    pulls.reserved_blocks--;
  };
  pull.quiet_ns += elapsed_ns;
  while (pull.seat != kNone && pull.landed < report.landed) {
    unreserve_next();
    gain_next_block(s, pull.seat);
    s.load.pulled_blocks++;
    pull.quiet_ns = 0;
  }
  if (pull.seat != kNone && (report.ended || pull.landed == pull.count)) {
    s.seats.pull[pull.seat] = kNone;
    if (pull.landed < pull.count) {
      s.seats.awaited_blocks[pull.seat] = 0;
      s.load.missed_pulls++;
    }
    pull.seat = kNone;
  }
  if (!report.ended) return;
  while (pull.landed < pull.count) unreserve_next();
  pull.count = 0;
  pulls.busy--;
}

// The mover may yet write to the reserved blocks, so the seat computes into others. It keeps its
// place among the resident seats, at the cost of younger ones if need be.
template <class Team>
HL_FN void abandon(Team& team, State& s, uint32_t index) {
  Seats& seats = s.seats;
  const uint32_t seat = s.pulls.all[index].seat;
  const uint32_t count = s.pulls.all[index].count - s.pulls.all[index].landed;
  team.once([&] {
    withdraw_pull(s, seat);
    seats.awaited_blocks[seat] = 0;
    s.load.abandoned_pulls++;
  });
  while (seats.resident(seat) && count > s.pool.available()) preempt_one(team, s);
  if (!seats.resident(seat)) return;
  uint32_t* const table = seats.blocks[seat] + seats.published_blocks[seat];
  team.once([&] {
    for (uint32_t i = 0; i < count; i++) s.pool.release(table[i]);
    s.pool.set_aside(count);
  });
  team.for_each(count, [&](uint32_t i) { table[i] = s.pool.take(i, count); });
}

// A seat with no pull of its own takes what others have brought, and waits no longer than a pull.
template <class Team>
HL_FN void tend_unserved(Team& team, State& s, uint64_t elapsed_ns) {
  Seats& seats = s.seats;
  const uint32_t count = select(team, seats.by_age, seats.count, s.selected,
                                [&](uint32_t seat) { return seats.unserved(seat); });
  if (count == 0) return;
  team.once([&] {
    for (uint32_t i = 0; i < count; i++) {
      const uint32_t seat = s.selected[i];
      seats.unserved_ns[seat] += elapsed_ns;
      while (seats.awaits(seat) && s.pool.find(seats.next_name(seat)) != kNone) {
        gain_next_block(s, seat);
      }
      if (s.pulls.mover_stalled || seats.unserved_ns[seat] > s.config.pull_timeout_ns) {
        seats.awaited_blocks[seat] = 0;
      }
    }
  });
}

template <class Team>
HL_FN void take_in_pulls(Team& team, State& s) {
  Pulls& pulls = s.pulls;
  if (pulls.busy == 0) return;  // and so no seat is unserved
  const uint64_t limit_ns = s.config.pull_timeout_ns;
  const uint64_t elapsed_ns = counted_against(limit_ns, s.polled_at_ns - pulls.tended_at_ns);
  team.once([&] {
    pulls.tended_at_ns = s.polled_at_ns;
    pulls.mover_stalled = false;
    for (uint32_t i = 0; i < HL_MAX_PULLS; i++) {
      if (pulls.all[i].count > 0) hear_report(s, i, elapsed_ns);
      if (pulls.all[i].count > 0 && pulls.all[i].quiet_ns > 2 * limit_ns) {
        pulls.mover_stalled = true;
      }
    }
    s.pool.announce();
  });
  for (uint32_t i = 0; i < HL_MAX_PULLS; i++) {
    const Pull& pull = pulls.all[i];
    if (pull.count > 0 && pull.seat != kNone && pull.quiet_ns > limit_ns) abandon(team, s, i);
  }
  tend_unserved(team, s, elapsed_ns);
}

// Whether another seat's pull from the same source is to bring this seat's next block.
HL_FN bool on_its_way(const State& s, uint32_t seat) {
  const Seats& seats = s.seats;
  const uint32_t next = seats.published_blocks[seat];
  for (uint32_t i = 0; i < HL_MAX_PULLS; i++) {
    const Pull& pull = s.pulls.all[i];
    if (pull.count == 0 || pull.seat == kNone) continue;
    const uint32_t ahead = next - seats.published_blocks[pull.seat];  // wraps around if behind
    if (ahead < pull.count - pull.landed &&
        seats.source[pull.seat].node == seats.source[seat].node &&
        same(seats.names[pull.seat][next], seats.next_name(seat))) {
      return true;
    }
  }
  return false;
}

// For as many of the seat's awaited blocks as the cap allows.
template <class Team>
HL_FN void post_pull(Team& team, State& s, uint32_t seat) {
  Pulls& pulls = s.pulls;
  Seats& seats = s.seats;
  const uint32_t first = seats.published_blocks[seat];
  const uint32_t room = s.config.most_reserved_blocks - pulls.reserved_blocks;
  const uint32_t count =
      lesser(seats.awaited_blocks[seat] - first, lesser<uint32_t>(room, HL_PULL_BLOCKS));
  const uint32_t index = pulls.first_free();
  HlPull& shared = pulls.page->pulls[index];
  team.for_each(count, [&](uint32_t i) {
    const uint32_t block = seats.blocks[seat][first + i];
    s.pool.references[block]++;  // only this seat holds it
    shared.names[i] = seats.names[seat][first + i];
    shared.blocks[i] = pulls.blocks[index][i] = block;
  });
  team.once([&] {
    if (pulls.busy == 0) pulls.tended_at_ns = s.polled_at_ns;
    pulls.post(index, seat, seats.source[seat], count);
    seats.pull[seat] = index;
    s.load.pulls++;
  });
}

// Oldest first. A prefix that is longer than a pull, or than the cap, comes in several pulls.
template <class Team>
HL_FN void post_pulls(Team& team, State& s) {
  const Seats& seats = s.seats;
  const auto wants_a_pull = [&](uint32_t seat) {
    return seats.unserved(seat) && !on_its_way(s, seat);
  };
  while (s.pulls.page && s.pulls.busy < HL_MAX_PULLS &&
         s.pulls.reserved_blocks < s.config.most_reserved_blocks &&
         select(team, seats.by_age, seats.count, s.selected, wants_a_pull) > 0) {
    post_pull(team, s, s.selected[0]);
  }
}

}  // namespace hl
