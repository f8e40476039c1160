// Fills what the decodes leave of a step with chunks of prompts.
#pragma once

#include "scheduler/describe_token.h"
#include "scheduler/pulling.h"

namespace hl {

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

}  // namespace hl
