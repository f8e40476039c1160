// Who gets a seat and blocks, and who has to give them up.
#pragma once

#include "scheduler/endings.h"
#include "scheduler/prefixes.h"

namespace hl {

// A paused request keeps nothing that another needs. Its frontend, which holds all its tokens,
// sends it again when it catches up.
template <class Team>
HL_FN void hand_back(Team& team, State& s, uint32_t seat) {
  team.once([&] {
    s.seats.ending[seat] = HL_END_RETURNED;
    s.status.preemptions++;
  });
  retire(team, s);
}

template <class Team, class Matches>
HL_FN uint32_t youngest(Team& team, const State& s, Matches matches) {
  const uint32_t count = select(team, s.seats.by_age, s.seats.count, s.selected, matches);
  return count ? s.selected[count - 1] : kNone;
}

template <class Team>
HL_FN bool hand_back_one_paused(Team& team, State& s) {
  const uint32_t victim = youngest(team, s, [&](uint32_t seat) { return s.paused(seat); });
  if (victim != kNone) hand_back(team, s, victim);
  return victim != kNone;
}

template <class Team>
HL_FN void preempt_one(Team& team, State& s) {
  if (hand_back_one_paused(team, s)) return;
  const uint32_t victim = youngest(team, s, [&](uint32_t seat) { return s.seats.resident(seat); });
  team.once([&] {
    release_blocks(s, victim);
    s.status.preemptions++;
  });
}

// Gives a block to each resident request whose last token has none. The oldest always gets one,
// because a request that could not fit alone was refused.
template <class Team>
HL_FN void grow_block_tables(Team& team, State& s) {
  Seats& seats = s.seats;
  const auto outgrown = [&](uint32_t seat) {
    return seats.resident(seat) && seats.blocks_needed(seat) > seats.block_count[seat] &&
           !s.paused(seat);
  };
  uint32_t needed;
  while ((needed = select(team, seats.by_age, seats.count, s.selected, outgrown)) >
         s.pool.available()) {
    preempt_one(team, s);
  }
  if (needed == 0) return;
  team.once([&] { s.pool.set_aside(needed); });
  team.for_each(needed, [&](uint32_t i) {
    const uint32_t seat = s.selected[i];
    seats.blocks[seat][seats.block_count[seat]++] = s.pool.take(i, needed);
  });
}

// Puts the seat's longest cached prefix in its block table, not yet held, and returns its length.
template <class Team>
HL_FN uint32_t look_up_prefix(Team& team, State& s, uint32_t seat) {
  if (!s.config.prefix_caching) return 0;
  const Seats& seats = s.seats;
  const uint32_t candidates = seats.cacheable_blocks(seat);
  uint32_t* const table = seats.blocks[seat];
  team.for_each(candidates, [&](uint32_t i) { table[i] = s.pool.find(seats.names[seat][i]); });
  return team.decide([&] {
    uint32_t hits = 0;
    while (hits < candidates && table[hits] != kNone) hits++;
    return hits;
  });
}

// Gives a seat blocks for all its known tokens, if that leaves one for each older request to grow
// into. Without that margin it would often be preempted at once.
template <class Team>
HL_FN bool make_resident(Team& team, State& s, uint32_t seat) {
  Seats& seats = s.seats;
  uint32_t* const table = seats.blocks[seat];
  const uint32_t hits = look_up_prefix(team, s, seat);
  const uint32_t fresh = seats.blocks_needed(seat) - hits;
  const uint32_t idle_hits =
      sum(team, hits, [&](uint32_t i) { return uint32_t(s.pool.references[table[i]] == 0); });
  const uint32_t margin =
      sum(team, seats.count, [&](uint32_t i) { return uint32_t(seats.resident(seats.by_age[i])); });
  if (fresh + idle_hits + margin > s.pool.available()) return false;

  team.once([&] {
    for (uint32_t i = 0; i < hits; i++) s.pool.share(table[i]);
    s.pool.set_aside(fresh);
    seats.block_count[seat] = hits + fresh;
    seats.published_blocks[seat] = hits;
    seats.computed[seat] = hits * HL_BLOCK_TOKENS;
    seats.unserved_ns[seat] = 0;
    if (seats.cached_tokens[seat] == kNone || seats.awaits(seat)) note_cached(s, seat);
    if (s.pulls.mover_stalled) seats.awaited_blocks[seat] = 0;
  });
  team.for_each(fresh, [&](uint32_t i) { table[hits + i] = s.pool.take(i, fresh); });
  return true;
}

HL_FN uint32_t longest_waiting(const State& s) {
  uint32_t oldest = kNone;
  for (uint32_t connection = 0; connection < s.config.connections; connection++) {
    const uint32_t id = s.inbox.shares[connection].waiting.first;
    if (id == kNone || s.connections[connection].paused) continue;
    if (oldest == kNone || s.inbox.entries[id].arrival < s.inbox.entries[oldest].arrival) {
      oldest = id;
    }
  }
  return oldest;
}

HL_FN void fill_seat(Seats& seats, uint32_t seat, const HlRequest& request, bool pulls) {
  seats.handle[seat] = request.handle;
  seats.ending[seat] = 0;
  seats.prompt_tokens[seat] = request.prompt_tokens;
  seats.length[seat] = request.given_tokens;
  seats.next_output[seat] = request.score_from ? request.score_from : request.given_tokens;
  seats.limit[seat] = request.prompt_tokens + request.max_tokens;
  seats.cached_tokens[seat] = kNone;
  seats.known_names[seat] = request.given_tokens / HL_BLOCK_TOKENS;
  seats.tenant[seat] = request.tenant;
  seats.sampling[seat] = request.sampling;
  seats.stop_id_count[seat] = request.stop_id_count;
  seats.bias_count[seat] = request.bias_count;
  seats.source[seat] = request.kv_source;
  seats.awaited_blocks[seat] =
      pulls ? lesser(offered_blocks(request), seats.cacheable_blocks(seat)) : 0;
  seats.pull[seat] = kNone;
  seats.guess[seat] = {};
}

HL_FN void assign_mask(State& s, uint32_t seat, uint32_t mask_slot) {
  Seats& seats = s.seats;
  const Connection& connection = s.connections[seats.connection[seat]];
  seats.mask[seat] = mask_slot ? connection.mask(s.config.slot, mask_slot) : nullptr;
  seats.mask_owner[seat] = mask_owner(connection.lease, seats.handle[seat]);
  seats.stop_awaiting_mask(seat);
  seats.masked_count += mask_slot != 0;
}

HL_FN void place_word(const Seats& seats, uint32_t seat, const PayloadLayout& layout, uint32_t at,
                      uint32_t word) {
  if (at >= layout.tokens) {
    seats.tokens[seat][at - layout.tokens] = word;
  } else if (at >= layout.names) {
    memcpy(reinterpret_cast<uint8_t*>(seats.names[seat]) + (at - layout.names) * sizeof word, &word,
           sizeof word);
  } else if (at >= layout.biases) {
    seats.biases[seat][at - layout.biases] = word;
  } else {
    seats.stop_ids[seat][at] = word;
  }
}

// Moves the request that has waited longest to a seat, and returns the seat or kNone.
template <class Team>
HL_FN uint32_t seat_next(Team& team, State& s) {
  Seats& seats = s.seats;
  const uint32_t id = longest_waiting(s);
  if (id == kNone || (seats.count == s.config.seats && !hand_back_one_paused(team, s))) {
    return kNone;
  }
  Entry& entry = s.inbox.entries[id];
  const uint32_t seat = seats.vacant[s.config.seats - seats.count - 1];
  const PayloadLayout layout = payload_layout(entry.request);
  uint32_t page = entry.first_page;
  for (uint32_t first = 0; first < layout.end; first += HL_PAGE_WORDS) {
    team.for_each(lesser<uint32_t>(layout.end - first, HL_PAGE_WORDS), [&](uint32_t i) {
      place_word(seats, seat, layout, first + i, s.inbox.page(page)[i]);
    });
    page = s.inbox.next_page[page];
  }
  team.once([&] {
    fill_seat(seats, seat, entry.request, s.pulls.page != nullptr);
    seats.connection[seat] = s.inbox.connection_of(id);
    assign_mask(s, seat, entry.request.mask_slot);
    seats.by_age[seats.count++] = seat;
    entry.seat = seat;
    s.inbox.leave(id, Stage::kSeated);
  });
  return seat;
}

}  // namespace hl
