// How a request gets a seat and blocks.
#pragma once

#include "scheduler/preemption.h"
#include "scheduler/prefixes.h"

namespace hl {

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

// Gives a seat blocks for all its known tokens, if that leaves one for each resident request to
// grow into. Without that margin it would often be preempted at once.
template <class Team>
HL_FN bool make_resident(Team& team, State& s, uint32_t seat) {
  Seats& seats = s.seats;
  uint32_t* const table = seats.blocks[seat];
  const uint32_t hits = look_up_prefix(team, s, seat);
  const uint32_t fresh = seats.blocks_needed(seat) - hits;
  const uint32_t idle_hits =
      sum(team, hits, [&](uint32_t i) { return uint32_t(s.pool.references[table[i]] == 0); });
  if (fresh + idle_hits + count_resident(team, s) > s.pool.available()) {
    team.once([&] { seats.wanted_blocks[seat] = fresh + idle_hits; });
    return false;
  }

  team.once([&] {
    for (uint32_t i = 0; i < hits; i++) s.pool.share(table[i]);
    s.pool.set_aside(fresh);
    seats.block_count[seat] = hits + fresh;
    seats.published_blocks[seat] = hits;
    seats.computed[seat] = hits * HL_BLOCK_TOKENS;
    seats.unserved_ns[seat] = 0;
    seats.wanted_blocks[seat] = 0;
    if (seats.cached_tokens[seat] == kNone || seats.awaits(seat)) note_cached(s, seat);
    if (s.pulls.mover_stalled) seats.awaited_blocks[seat] = 0;
  });
  team.for_each(fresh, [&](uint32_t i) { table[hits + i] = s.pool.take(i, fresh); });
  return true;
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
  seats.wanted_blocks[seat] = 0;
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

// By its arrival; first come, first served, it is the youngest.
template <class Team>
HL_FN void list_by_age(Team& team, State& s, uint32_t seat) {
  Seats& seats = s.seats;
  const auto is_older = [&](uint32_t age) {
    return uint32_t(s.standing_of(seats.by_age[age]).arrival_ns <= s.standing_of(seat).arrival_ns);
  };
  const uint32_t count = seats.count;
  const bool last = count == 0 || !by_priority(s.config) || is_older(count - 1);
  const uint32_t place = last ? count : sum(team, count, is_older);
  if (!last) {
    team.for_each(count - place, [&](uint32_t i) { s.selected[i] = seats.by_age[place + i]; });
    team.for_each(count - place, [&](uint32_t i) { seats.by_age[place + i + 1] = s.selected[i]; });
  }
  team.once([&] {
    seats.by_age[place] = seat;
    seats.count++;
  });
}

// Moves a waiting request to a seat, if there is one.
template <class Team>
HL_FN bool give_seat(Team& team, State& s, uint32_t id) {
  Seats& seats = s.seats;
  if (seats.count == s.config.seats && !hand_back_one_paused(team, s)) return false;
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
    seats.entry[seat] = id;
    entry.seat = seat;
    s.inbox.leave(id, Stage::kSeated);
  });
  list_by_age(team, s, seat);
  return true;
}

}  // namespace hl
