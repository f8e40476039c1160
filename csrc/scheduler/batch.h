// One step's work: what the scheduler asks of the model, and what the sampler answers.
#pragma once

#include "scheduler/arena.h"
#include "scheduler/config.h"

namespace hl {

// What the sampler chooses in place of a token.
constexpr uint32_t kNotFinite = ~0u;   // the logits are NaN or infinite
constexpr uint32_t kMaskMissed = ~1u;  // the tag for the row's position was not there
constexpr uint32_t kMaskEmpty = ~2u;
// What the scheduler puts in place of a token that followed a wrong draft.
constexpr uint32_t kRejected = ~3u;

struct Batch {
  // A sequence is a run of one seat's tokens. Those that decode come first, and have one token
  // and then their draft.
  uint32_t sequences, decodes;
  uint32_t* seat;
  uint32_t* first_token;
  uint32_t* token_count;
  uint32_t* first_row;
  uint32_t* row_count;

  uint32_t tokens, decode_tokens;  // the latter fit in the logit budget
  uint32_t* token_id;
  uint32_t* token_seat;
  uint32_t* position;
  uint32_t* kv_block;

  // A row predicts the position after its token. If the seat already has a token there, the
  // sampler reports that one; otherwise it draws one.
  uint32_t logit_rows;
  uint32_t* row_token;
  uint32_t* row_seat;
  HlLogprob* chosen;
  Table<HlLogprob> alternatives;

  HL_FN void carve(Arena& arena, const HlSchedulerConfig& config) {
    uint32_t** const per_sequence[] = {&seat, &first_token, &token_count, &first_row, &row_count};
    for (uint32_t** column : per_sequence) arena.carve(*column, config.seats);
    uint32_t** const per_token[] = {&token_id, &token_seat, &position, &kv_block};
    for (uint32_t** column : per_token) arena.carve(*column, config.token_budget);
    arena.carve(row_token, config.logit_budget);
    arena.carve(row_seat, config.logit_budget);
    arena.carve(chosen, config.logit_budget);
    arena.carve(alternatives, config.logit_budget, HL_MAX_TOP_LOGPROBS);
  }

  HL_FN uint32_t drafted_tokens() const { return decode_tokens - decodes; }

  HL_FN uint32_t predicted_position(uint32_t row) const { return position[row_token[row]] + 1; }
};

// How many alternatives each row of a request has.
HL_FN uint32_t alternative_count(const HlSampling& sampling, uint32_t vocab_size) {
  return lesser(uint32_t(greater(sampling.logprobs, 0)), vocab_size);
}

}  // namespace hl
