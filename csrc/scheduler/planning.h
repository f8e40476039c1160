// Builds one step's batch: every running decode, then prompt chunks, oldest first.
#pragma once

#include "scheduler/pulling.h"

namespace hl {

HL_FN void describe_token(State& s, uint32_t sequence, uint32_t offset) {
  Batch& batch = s.batch;
  const uint32_t seat = batch.seat[sequence], token = batch.first_token[sequence] + offset;
  const uint32_t position = s.seats.computed[seat] + offset;
  batch.token_id[token] = s.seats.tokens[seat][position];
  batch.position[token] = position;
  batch.kv_block[token] = s.seats.blocks[seat][position / HL_BLOCK_TOKENS];

  // Wraps around to a large number before the first row.
  const uint32_t row = position - s.seats.first_logit_position(seat);
  if (row < batch.row_count[sequence]) {
    batch.row_token[batch.first_row[sequence] + row] = token;
    batch.row_seat[batch.first_row[sequence] + row] = seat;
  }
}

// They always fit, because both budgets are at least the number of seats.
template <class Team>
HL_FN void add_decodes(Team& team, State& s) {
  const Seats& seats = s.seats;
  Batch& batch = s.batch;
  const uint32_t decodes = select(team, seats.by_age, seats.count, batch.seat, [&](uint32_t seat) {
    return seats.resident(seat) && seats.uncomputed(seat) == 1 && !s.paused(seat) &&
           !seats.mask_is_late[seat];
  });
  const uint32_t rows = team.scan(
      decodes, [&](uint32_t i) { return seats.logit_rows(batch.seat[i], 1); },
      [&](uint32_t i, uint32_t first_row, uint32_t row_count) {
        batch.first_token[i] = i;
        batch.token_count[i] = 1;
        batch.first_row[i] = first_row;
        batch.row_count[i] = row_count;
        describe_token(s, i, 0);
      });
  // In blocks, so that the sum stays within 32 bits.
  const uint64_t context =
      sum(team, decodes, [&](uint32_t i) { return batch.position[i] / HL_BLOCK_TOKENS; });
  team.once([&] {
    batch.sequences = batch.decodes = batch.tokens = decodes;
    batch.logit_rows = rows;
    s.pacer.planned_work =
        uint64_t(decodes) * s.config.attention_parity + context * HL_BLOCK_TOKENS;
  });
}

// The most tokens that a resident seat may add to the batch.
HL_FN uint32_t chunk_size(const State& s, uint32_t seat, uint64_t work_left) {
  const Seats& seats = s.seats;
  const Batch& batch = s.batch;
  uint32_t count = StepPacer::tokens_within(s.config, seats.computed[seat], work_left);
  if (batch.sequences == batch.decodes) count = greater(count, s.config.min_chunk);
  count = lesser(count, lesser(seats.uncomputed(seat), s.config.token_budget - batch.tokens));
  const uint32_t rows_left = s.config.logit_budget - batch.logit_rows;
  if (seats.logit_rows(seat, count) <= rows_left) return count;
  return seats.first_logit_position(seat) + rows_left - seats.computed[seat];
}

template <class Team>
HL_FN void add_chunk(Team& team, State& s, uint32_t seat, uint32_t count) {
  Batch& batch = s.batch;
  const uint32_t sequence = batch.sequences;
  team.once([&] {
    batch.seat[sequence] = seat;
    batch.first_token[sequence] = batch.tokens;
    batch.token_count[sequence] = count;
    batch.first_row[sequence] = batch.logit_rows;
    batch.row_count[sequence] = s.seats.logit_rows(seat, count);
    s.seats.planned_step[seat] = s.status.steps + 1;
    batch.sequences++;
    batch.tokens += count;
    batch.logit_rows += batch.row_count[sequence];
    s.pacer.planned_work += StepPacer::work(s.config, s.seats.computed[seat], count);
  });
  team.for_each(count, [&](uint32_t offset) { describe_token(s, sequence, offset); });
}

// The oldest request with a prompt to compute that is not in the batch yet, made resident.
// Returns kNone if there is none or if it has to wait for blocks: nothing overtakes it.
template <class Team>
HL_FN uint32_t next_prompt(Team& team, State& s) {
  const Seats& seats = s.seats;
  for (;;) {  // each turn that does not return hands a seat back, or leaves one to its mover
    const uint32_t found = select(team, seats.by_age, seats.count, s.selected, [&](uint32_t seat) {
      return !seats.resident(seat) ||
             (seats.planned_step[seat] != s.status.steps + 1 && seats.uncomputed(seat) > 1 &&
              !seats.awaits(seat) && !s.paused(seat));
    });
    const uint32_t seat = found ? s.selected[0] : seat_next(team, s);
    if (seat == kNone || seats.resident(seat)) return seat;
    if (s.paused(seat)) {
      hand_back(team, s, seat);
    } else if (make_resident(team, s, seat)) {
      if (!seats.awaits(seat)) return seat;
    } else if (!hand_back_one_paused(team, s)) {
      return kNone;
    }
  }
}

template <class Team>
HL_FN void add_prompts(Team& team, State& s) {
  const Batch& batch = s.batch;
  const uint64_t work_limit =
      s.pacer.planned_work + s.pacer.prefill_budget(s.config, s.pacer.planned_work);
  while (batch.tokens < s.config.token_budget) {
    const uint64_t work_left = work_limit - lesser(work_limit, s.pacer.planned_work);
    if (batch.sequences > batch.decodes && work_left < s.config.attention_parity) return;
    const uint32_t seat = next_prompt(team, s);
    const uint32_t count = seat == kNone ? 0 : chunk_size(s, seat, work_left);
    if (count == 0) return;
    add_chunk(team, s, seat, count);
    if (count < s.seats.uncomputed(seat)) return;
  }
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
  add_decodes(team, s);
  add_prompts(team, s);
  post_pulls(team, s);
}

}  // namespace hl
