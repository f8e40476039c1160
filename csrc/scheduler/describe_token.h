// Writes one token of a sequence into the batch.
#pragma once

#include "scheduler/state.h"

namespace hl {

HL_FN void describe_token(State& s, uint32_t sequence, uint32_t offset) {
  Batch& batch = s.batch;
  const uint32_t seat = batch.seat[sequence], token = batch.first_token[sequence] + offset;
  const uint32_t position = s.seats.computed[seat] + offset;
  batch.token_id[token] = s.seats.tokens[seat][position];
  batch.token_seat[token] = seat;
  batch.position[token] = position;
  batch.kv_block[token] = s.seats.blocks[seat][position / HL_BLOCK_TOKENS];

  // Wraps around to a large number before the first row.
  const uint32_t row = position - s.seats.first_logit_position(seat);
  if (row < batch.row_count[sequence]) {
    batch.row_token[batch.first_row[sequence] + row] = token;
    batch.row_seat[batch.first_row[sequence] + row] = seat;
  }
}

}  // namespace hl
