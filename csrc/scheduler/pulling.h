// Gets a seat's prefix from another node: posts pulls, commits what lands, and gives up on the
// rest. A seat that awaits blocks is resident and in no batch. None of this may run during a step.
#pragma once

#include "scheduler/admission.h"

namespace hl {

// The block has passed validation, so it is as good as one that was computed here.
HL_FN void commit_landed_block(State& s, uint32_t seat) {
  publish_next_block(s, seat);
  s.seats.computed[seat] += HL_BLOCK_TOKENS;
  note_cached(s, seat);
  s.load.pulled_blocks++;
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
    commit_landed_block(s, pull.seat);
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

template <class Team>
HL_FN void take_in_pulls(Team& team, State& s) {
  Pulls& pulls = s.pulls;
  if (pulls.busy == 0) return;
  const uint64_t limit_ns = s.config.pull_timeout_ns;
  team.once([&] {
    const uint64_t elapsed_ns = counted_against(limit_ns, s.polled_at_ns - pulls.tended_at_ns);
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
  if (!pulls.mover_stalled) return;
  team.for_each(s.seats.count, [&](uint32_t i) {
    const uint32_t seat = s.seats.by_age[i];
    if (s.seats.pull[seat] == kNone) s.seats.awaited_blocks[seat] = 0;
  });
}

// Oldest first, and as far as the cap allows. A longer prefix comes in several pulls.
template <class Team>
HL_FN void post_pulls(Team& team, State& s) {
  Pulls& pulls = s.pulls;
  Seats& seats = s.seats;
  if (!pulls.page) return;
  const uint32_t wanting = select(team, seats.by_age, seats.count, s.selected, [&](uint32_t seat) {
    return seats.resident(seat) && seats.awaits(seat) && seats.pull[seat] == kNone;
  });
  for (uint32_t rank = 0; rank < wanting && pulls.busy < HL_MAX_PULLS; rank++) {
    const uint32_t seat = s.selected[rank], first = seats.published_blocks[seat];
    const uint32_t room = s.config.most_reserved_blocks - pulls.reserved_blocks;
    const uint32_t count =
        lesser(seats.awaited_blocks[seat] - first, lesser<uint32_t>(room, HL_PULL_BLOCKS));
    if (count == 0) return;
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
}

}  // namespace hl
