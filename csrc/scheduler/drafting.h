// Speculation: a decode is followed in its step by a draft of the tokens that its guess expects.
//
// The draft lies in the seat's tokens beyond its length. So the sampler draws each row as it would
// have in a later step, and its penalties see the draft up to there. A token of the draft is
// accepted exactly when it equals the draw of the row before it.
#pragma once

#include "scheduler/lookup.h"

namespace hl {

// A draft ends with its block, so it takes no block from the cache or from another request.
HL_FN uint32_t longest_draft(const Seats& seats, uint32_t seat) {
  const uint32_t length = seats.length[seat], limit = seats.limit[seat];
  if (seats.mask[seat] || length >= limit) return 0;
  return lesser(round_up<uint32_t>(length, HL_BLOCK_TOKENS), limit - 1) - length;
}

// Counts the tokens that one decode can expect and the time that they take, which includes its
// share of the step's overhead. The more decodes share that, the surer a draft has to be.
class DraftAccount {
 public:
  HL_FN DraftAccount(const HlSchedulerConfig& config, uint32_t decodes, uint32_t length)
      : token_time_(HL_TOKEN_TIME + uint64_t(length) * HL_TOKEN_TIME / config.decode_parity),
        time_(token_time_ + config.step_overhead / decodes) {}

  // Adds a token that holds at this rate if those before it do, unless that slows the decode.
  HL_FN bool add(uint32_t rate) {
    chance_ = chance_ * rate / Guess::kCertain;
    if (chance_ * time_ <= expected_ * token_time_) return false;
    expected_ += chance_;
    time_ += token_time_;
    return true;
  }

 private:
  static constexpr uint32_t kOne = 1 << 16;

  uint64_t token_time_, time_;
  uint32_t chance_ = kOne, expected_ = kOne;
};

HL_FN uint32_t draft_length(const State& s, uint32_t seat, uint32_t decodes) {
  const Guess guess = s.seats.guess[seat];
  if (guess.matched == 0) return 0;
  DraftAccount account(s.config, decodes, s.seats.length[seat]);
  const uint32_t longest = longest_draft(s.seats, seat);
  uint32_t count = 0;
  while (count < longest && account.add(guess.rate(guess.matched + count))) count++;
  return count;
}

// A draft may run on into itself, as it does when the text has a short period.
HL_FN void write_draft(const Seats& seats, uint32_t seat, uint32_t count) {
  uint32_t* const tokens = seats.tokens[seat];
  for (uint32_t i = 0; i < count; i++) {
    tokens[seats.length[seat] + i] = tokens[seats.guess[seat].source + i];
  }
}

// The tokens that all drafts may take: half of what the decodes leave, so that prompts go on.
HL_FN uint32_t draft_room(const HlSchedulerConfig& config, uint32_t decodes) {
  if (decodes == 0 || !config.speculates || !DraftAccount(config, decodes, 0).add(Guess::kBestRate))
    return 0;
  return (lesser(config.token_budget, config.logit_budget) - decodes) / 2;
}

// Sets the token count of each of the first `decodes` sequences, and returns how many it drafted.
// If it returns 0 it may have set none.
template <class Team>
HL_FN uint32_t add_drafts(Team& team, State& s, uint32_t decodes) {
  const uint32_t room = draft_room(s.config, decodes);
  if (room == 0) return 0;
  const Seats& seats = s.seats;
  const Batch& batch = s.batch;
  look_up_guesses(team, s, decodes, [&](uint32_t seat) {
    return !seats.mask[seat] && seats.length[seat] + 1 < seats.limit[seat];
  });
  const uint32_t wanted = team.scan(
      decodes, [&](uint32_t i) { return draft_length(s, batch.seat[i], decodes); },
      [&](uint32_t i, uint32_t before, uint32_t count) {
        count = lesser(count, room - lesser(before, room));
        write_draft(seats, batch.seat[i], count);
        batch.token_count[i] = 1 + count;
      });
  return lesser(wanted, room);
}

// Cuts a decode's sequence down to the rows that count, and adds what they accepted to its seat.
// An unusable row is dropped, to fail in the next step, after the tokens before it are reported.
HL_FN uint32_t verify_draft(State& s, uint32_t sequence) {
  Seats& seats = s.seats;
  const Batch& batch = s.batch;
  const uint32_t seat = batch.seat[sequence], drafted = batch.token_count[sequence] - 1;
  if (drafted == 0) return 0;
  HlLogprob* const chosen = batch.chosen + batch.first_row[sequence];
  const uint32_t* const draft = seats.tokens[seat] + seats.length[seat];
  uint32_t accepted = 0;
  while (accepted < drafted && chosen[accepted].token == draft[accepted] &&
         !seats.stops_at(seat, draft[accepted]) &&
         chosen[accepted + 1].token < s.config.vocab_size) {
    seats.guess[seat].follow(seats.tokens[seat], draft[accepted++]);
  }
  for (uint32_t row = accepted + 1; row <= drafted; row++) chosen[row].token = kRejected;
  batch.token_count[sequence] = batch.row_count[sequence] = 1 + accepted;
  seats.length[seat] += accepted;
  return accepted;
}

// The KV of a rejected token lies beyond `computed`, where nothing reads it or names its block.
// Returns how many tokens were accepted.
template <class Team>
HL_FN uint32_t verify_drafts(Team& team, State& s) {
  const Batch& batch = s.batch;
  if (batch.drafted_tokens() == 0) return 0;
  const uint32_t drafts =
      sum(team, batch.decodes, [&](uint32_t i) { return uint32_t(batch.token_count[i] > 1); });
  const uint32_t accepted =
      sum(team, batch.decodes, [&](uint32_t i) { return verify_draft(s, i); });
  team.once([&] {
    s.load.drafts += drafts;
    s.load.draft_tokens += batch.drafted_tokens();
    s.load.accepted_tokens += accepted;
  });
  return accepted;
}

}  // namespace hl
