// Builds one step's batch: every running decode with its draft, then prompt chunks.
#pragma once

#include "scheduler/drafting.h"
#include "scheduler/prompts.h"

namespace hl {

// They always fit, because both budgets are at least the number of seats.
template <class Team>
HL_FN void add_decodes(Team& team, State& s) {
  const Seats& seats = s.seats;
  Batch& batch = s.batch;
  const uint32_t decodes = select(team, seats.by_age, seats.count, batch.seat, [&](uint32_t seat) {
    return seats.resident(seat) && seats.uncomputed(seat) == 1 && !s.paused(seat) &&
           !seats.mask_is_late[seat];
  });
  const uint32_t drafted = add_drafts(team, s, decodes), tokens = decodes + drafted;
  if (drafted > 0) {
    team.scan(
        decodes, [&](uint32_t i) { return batch.token_count[i]; },
        [&](uint32_t i, uint32_t first_token, uint32_t) { batch.first_token[i] = first_token; });
  }
  const auto count_of = [&](uint32_t i) { return drafted > 0 ? batch.token_count[i] : 1; };
  const uint32_t rows = team.scan(
      decodes, [&](uint32_t i) { return seats.logit_rows(batch.seat[i], count_of(i)); },
      [&](uint32_t i, uint32_t first_row, uint32_t row_count) {
        if (drafted == 0) {
          batch.first_token[i] = i;
          batch.token_count[i] = 1;
        }
        batch.first_row[i] = first_row;
        batch.row_count[i] = row_count;
        for (uint32_t offset = 0; offset < count_of(i); offset++) describe_token(s, i, offset);
      });
  // In blocks, so that the sum stays within 32 bits.
  const uint64_t context =
      sum(team, tokens, [&](uint32_t i) { return batch.position[i] / HL_BLOCK_TOKENS; });
  team.once([&] {
    batch.sequences = batch.decodes = decodes;
    batch.tokens = batch.decode_tokens = tokens;
    batch.logit_rows = rows;
    s.pacer.planned_work = uint64_t(tokens) * s.config.attention_parity + context * HL_BLOCK_TOKENS;
  });
}

template <class Team>
HL_FN void plan_batch(Team& team, State& s) {
  retire(team, s);
  team.for_each(s.config.connections, [&](uint32_t index) {
    Connection& connection = s.connections[index];
    connection.paused = connection.event_room() < event_reserve(s.config);
    connection.promised_bytes = connection.paused ? 0 : step_event_bytes(s.config);
  });
  take_in_pulls(team, s);
  grow_block_tables(team, s);
  const Turn first = review_shares(team, s);
  add_decodes(team, s);
  charge_decodes(team, s);
  if (first.id != kNone) add_prompts(team, s, first);
  post_pulls(team, s);
}

}  // namespace hl
