// How a seat's blocks enter the prefix cache, and how it counts what it got from there.
#pragma once

#include "scheduler/state.h"

namespace hl {

// The block is written to its end, and its name is known.
HL_FN void publish_next_block(State& s, uint32_t seat) {
  Seats& seats = s.seats;
  const uint32_t index = seats.published_blocks[seat]++;
  const uint32_t own = seats.blocks[seat][index];
  seats.blocks[seat][index] = s.pool.publish(own, seats.names[seat][index]);
  if (seats.blocks[seat][index] != own) return;
  s.pool.log.describe_last(index ? seats.names[seat][index - 1] : HlName{},
                           seats.tokens[seat] + index * HL_BLOCK_TOKENS);
}

// For a seat that has computed nothing itself yet.
HL_FN void note_cached(State& s, uint32_t seat) {
  Seats& seats = s.seats;
  const uint32_t before = seats.cached_tokens[seat] == kNone ? 0 : seats.cached_tokens[seat];
  seats.cached_tokens[seat] =
      greater(before, lesser(seats.computed[seat], seats.prompt_tokens[seat]));
  s.status.cache_hit_tokens += seats.cached_tokens[seat] - before;
  if (seats.published_blocks[seat] >= seats.awaited_blocks[seat]) seats.awaited_blocks[seat] = 0;
}

}  // namespace hl
