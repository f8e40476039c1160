// The requests that have been admitted, as one array for each field.
#pragma once

#include "ring/ring.h"
#include "scheduler/arena.h"
#include "scheduler/config.h"
#include "scheduler/guess.h"

namespace hl {

// A seat is resident while it has blocks. Preemption takes the blocks and leaves the seat.
struct Seats {
  uint32_t* by_age;  // the taken seats, oldest first
  uint32_t count;
  uint32_t* vacant;  // a stack of the others

  uint32_t* entry;  // in the inbox
  uint32_t* connection;
  HlHandle* handle;
  uint32_t* ending;        // an HL_END_ reason once it is to be retired
  uint64_t* planned_step;  // the last step that had a chunk of its prompt, counted from 1

  uint32_t* prompt_tokens;
  uint32_t* length;         // tokens that are known
  uint32_t* computed;       // of those, how many have their KV in the pool
  uint32_t* next_output;    // the position that the next token event reports
  uint32_t* limit;          // the length at which it ends
  uint32_t* cached_tokens;  // kNone until it first becomes resident
  Table<uint32_t> tokens;   // during a step, a draft may follow the known ones
  Guess* guess;

  uint32_t* block_count;
  uint32_t* wanted_blocks;  // that it last failed to get; 0 since it was last resident
  uint32_t* known_names;
  uint32_t* published_blocks;
  HlName* tenant;
  Table<uint32_t> blocks;
  Table<HlName> names;

  HlKvSource* source;
  uint32_t* awaited_blocks;  // the prefix that it waits to have from its source; else 0
  uint32_t* pull;            // kNone unless one is posted for it
  uint64_t* unserved_ns;     // since it last gained a block, or became resident

  HlSampling* sampling;
  uint32_t* stop_id_count;
  uint32_t* bias_count;
  Table<uint32_t> stop_ids;
  Table<uint32_t> biases;  // HlBias, as words: the scheduler has no floats

  uint32_t masked_count;
  const uint64_t** mask;  // its mask slot, which the frontend writes; null if it has none
  uint32_t* mask_owner;
  uint32_t* mask_is_late;  // the sampler missed it, and its tag has not been seen since
  uint64_t* mask_late_ns;

  HL_FN void carve(Arena& arena, const HlSchedulerConfig& config) {
    const uint32_t seats = config.seats;
    uint32_t** const columns[] = {
        &by_age,         &vacant,      &connection, &ending,        &length,
        &computed,       &next_output, &limit,      &prompt_tokens, &cached_tokens,
        &block_count,    &known_names, &bias_count, &stop_id_count, &published_blocks,
        &awaited_blocks, &pull,        &mask_owner, &mask_is_late,  &entry,
        &wanted_blocks};
    for (uint32_t** column : columns) arena.carve(*column, seats);
    arena.carve(planned_step, seats);
    arena.carve(unserved_ns, seats);
    arena.carve(handle, seats);
    arena.carve(guess, seats);
    arena.carve(tenant, seats);
    arena.carve(source, seats);
    arena.carve(sampling, seats);
    arena.carve(mask, seats);
    arena.carve(mask_late_ns, seats);

    const uint32_t max_blocks = ceil_div<uint32_t>(config.max_length, HL_BLOCK_TOKENS);
    arena.carve(tokens, seats, config.max_length);
    arena.carve(blocks, seats, max_blocks);
    arena.carve(names, seats, max_blocks);
    arena.carve(stop_ids, seats, HL_MAX_STOP_IDS);
    arena.carve(biases, seats, HL_MAX_LOGIT_BIASES * kBiasWords);
  }

  HL_FN bool resident(uint32_t seat) const { return block_count[seat] > 0; }

  HL_FN bool awaits(uint32_t seat) const { return awaited_blocks[seat] > 0; }

  // It awaits blocks, and no pull is posted for it.
  HL_FN bool unserved(uint32_t seat) const {
    return awaits(seat) && resident(seat) && pull[seat] == kNone;
  }

  HL_FN HlName next_name(uint32_t seat) const { return names[seat][published_blocks[seat]]; }

  HL_FN uint32_t uncomputed(uint32_t seat) const { return length[seat] - computed[seat]; }

  HL_FN uint32_t blocks_needed(uint32_t seat) const {
    return ceil_div<uint32_t>(length[seat], HL_BLOCK_TOKENS);
  }

  // The first token whose logits are wanted. The cache may serve only what lies before it.
  HL_FN uint32_t first_logit_position(uint32_t seat) const { return next_output[seat] - 1; }

  HL_FN uint32_t cacheable_blocks(uint32_t seat) const {
    return lesser(known_names[seat], first_logit_position(seat) / HL_BLOCK_TOKENS);
  }

  // How many of the next `chunk` tokens need a row of logits.
  HL_FN uint32_t logit_rows(uint32_t seat, uint32_t chunk) const {
    const uint32_t first = first_logit_position(seat);
    const uint32_t end = lesser(computed[seat] + chunk, limit[seat] - 1);
    return end > first ? end - first : 0;
  }

  // For a masked seat. If so, the bits may be read.
  HL_FN bool has_mask(uint32_t seat, uint32_t position) const {
    return load_counter(mask[seat]) == mask_tag(mask_owner[seat], position);
  }

  HL_FN void stop_awaiting_mask(uint32_t seat) {
    mask_is_late[seat] = false;
    mask_late_ns[seat] = 0;
  }

  HL_FN bool stops_at(uint32_t seat, uint32_t token) const {
    for (uint32_t i = 0; i < stop_id_count[seat]; i++) {
      if (stop_ids[seat][i] == token) return true;
    }
    return false;
  }
};

}  // namespace hl
