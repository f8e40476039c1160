// What must hold of a planned step's drafts, and what its rows then make of them.
#pragma once

#include <algorithm>

#include "check.h"
#include "scheduler/state.h"
#include "simulation/situations.h"

namespace hl::test {

// Above all, it is never one that the seat's last request left.
inline void check_guess(const Seats& seats, uint32_t seat) {
  const Guess& guess = seats.guess[seat];
  if (guess.matched == 0) return;
  CHECK(guess.matched <= guess.source && guess.source < seats.length[seat]);
  const uint32_t* const tokens = seats.tokens[seat];
  CHECK(std::equal(tokens + guess.source - guess.matched, tokens + guess.source,
                   tokens + seats.length[seat] - guess.matched));
}

inline void check_drafts(const State& s) {
  const Batch& batch = s.batch;
  uint32_t drafted = 0;
  for (uint32_t i = 0; i < batch.decodes; i++) {
    const uint32_t seat = batch.seat[i], count = batch.token_count[i];
    check_guess(s.seats, seat);
    for (uint32_t token = batch.first_token[i]; token < batch.first_token[i] + count; token++) {
      CHECK_EQ(batch.token_seat[token], seat);
      CHECK_EQ(batch.kv_block[token], s.seats.blocks[seat][s.seats.block_count[seat] - 1]);
    }
    if (count == 1) continue;
    CHECK(s.config.speculates && !s.seats.mask[seat] && batch.row_count[i] == count);
    CHECK(s.seats.computed[seat] + count < s.seats.limit[seat]);
    drafted += count - 1;
  }
  CHECK_EQ(batch.drafted_tokens(), drafted);
  const uint32_t spare = lesser(s.config.token_budget, s.config.logit_budget) - batch.decodes;
  CHECK(drafted <= spare / 2);
  reached.drafts_out_of_room += drafted > 0 && drafted == spare / 2;
  reached.draft_beside_prompt += drafted > 0 && batch.sequences > batch.decodes;
}

// Once the model has run.
inline void count_verdicts(const State& s) {
  const Batch& batch = s.batch;
  for (uint32_t i = 0; i < batch.decodes; i++) {
    const uint32_t seat = batch.seat[i];
    const HlLogprob* const chosen = batch.chosen + batch.first_row[i];
    for (uint32_t row = 1; row < batch.token_count[i]; row++) {
      const uint32_t token = batch.token_id[batch.first_token[i] + row];
      const uint32_t end = s.seats.computed[seat] + row + 1;
      const bool fails = chosen[row].token == kNotFinite, holds = chosen[row - 1].token == token;
      (holds ? reached.draft_accepted : reached.draft_rejected)++;
      (holds ? reached.failed_in_draft : reached.failed_after_rejection) += fails;
      (holds ? reached.draft_filled_block : reached.rejected_at_block_end) +=
          end % HL_BLOCK_TOKENS == 0;
      if (!holds) break;
      reached.stopped_in_draft += s.seats.stops_at(seat, token);
      reached.draft_reached_length += end + 1 == s.seats.limit[seat];
      reached.draft_cancelled += s.seats.ending[seat] != 0;
    }
  }
}

}  // namespace hl::test
