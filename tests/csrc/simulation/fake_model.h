// A model whose every output depends on each KV slot of its context, as the block table finds it.
#pragma once

#include <algorithm>

#include "scheduler/state.h"
#include "simulation/fake_grammar.h"

namespace hl::test {

// With the tenant in it, a hit across tenants changes the output.
inline uint64_t empty_context(HlName tenant) { return fold(tenant.low, tenant.high); }

inline uint64_t kv_of(uint64_t context, uint32_t token, uint32_t position) {
  return fold(fold(context, token), position);
}

// Its reply goes round `period` tokens, but for one in `slip_odds`. Two fields stand for those.
inline void repeat(Job& job, uint32_t period, uint32_t slip_odds) {
  job.sampling.top_k = period;
  job.sampling.choice = slip_odds;
}

struct Sampler {
  uint64_t settings;
  uint32_t fails_at;  // `min_tokens` stands for the position whose logits are not finite
  uint32_t period, slip_odds;
  uint32_t vocab_size;

  Sampler(const HlSampling& sampling, const void* biases, size_t bias_count, uint32_t vocabulary)
      : settings(sampling.seed),
        fails_at(sampling.min_tokens),
        period(sampling.top_k),
        slip_odds(sampling.choice),
        vocab_size(vocabulary) {
    for (size_t i = 0; i < bias_count; i++) {
      uint64_t bias;
      memcpy(&bias, static_cast<const HlBias*>(biases) + i, sizeof bias);
      settings = fold(settings, bias);
    }
  }

  // Rank 0 has the logprob of the token that is drawn, and the others are its alternatives.
  HlLogprob ranked(uint64_t context, uint32_t rank) const {
    const uint64_t bits = fold(fold(context, settings), rank);
    return {uint32_t(bits % vocab_size), -float(bits >> 40)};
  }

  uint32_t drawn(uint64_t context, uint32_t position) const {
    const bool repeats = period && slip_odds && fold(context, settings) % slip_odds != 0;
    return repeats ? position % period % vocab_size : ranked(context, 0).token;
  }
};

class FakeModel {
 public:
  // A token's KV is one value, `kv_words` times over.
  FakeModel(uint32_t blocks, uint32_t kv_words)
      : kv_words_(kv_words), kv_(blocks * HL_BLOCK_TOKENS * kv_words) {}

  HlRegion pool() {
    return {reinterpret_cast<uint8_t*>(kv_.data()), kv_.size() * kWordBytes, true};
  }

  void run(const State& s) {
    contexts_.resize(s.batch.tokens);
    for (uint32_t sequence = 0; sequence < s.batch.sequences; sequence++) forward(s, sequence);
    for (uint32_t row = 0; row < s.batch.logit_rows; row++) sample(s, row);
  }

 private:
  uint64_t& slot(uint32_t block, uint32_t position) {
    return kv_.at((size_t(block) * HL_BLOCK_TOKENS + position % HL_BLOCK_TOKENS) * kv_words_);
  }

  void forward(const State& s, uint32_t sequence) {
    const Batch& batch = s.batch;
    const uint32_t seat = batch.seat[sequence], first = batch.first_token[sequence];
    uint64_t context = empty_context(s.seats.tenant[seat]);
    const auto attend = [&](uint32_t position) {
      context = fold(context, slot(s.seats.blocks[seat][position / HL_BLOCK_TOKENS], position));
    };
    for (uint32_t position = 0; position < batch.position[first]; position++) attend(position);
    for (uint32_t token = first; token < first + batch.token_count[sequence]; token++) {
      const uint32_t position = batch.position[token];
      std::fill_n(&slot(batch.kv_block[token], position), kv_words_,
                  kv_of(context, batch.token_id[token], position));
      attend(position);
      contexts_[token] = context;
    }
  }

  void sample(const State& s, uint32_t row) {
    const Seats& seats = s.seats;
    const uint32_t seat = s.batch.row_seat[row], position = s.batch.predicted_position(row);
    const Sampler sampler(seats.sampling[seat], seats.biases[seat], seats.bias_count[seat],
                          s.config.vocab_size);
    const uint64_t context = contexts_.at(s.batch.row_token[row]);
    HlLogprob& chosen = s.batch.chosen[row] = {sampler.drawn(context, position),
                                               sampler.ranked(context, 0).logprob};
    if (position < seats.length[seat]) {
      chosen.token = seats.tokens[seat][position];
    } else if (seats.mask[seat]) {
      const auto* const bits = reinterpret_cast<const uint8_t*>(seats.mask[seat]) + kMaskBitsOffset;
      const auto word_at = [&](uint32_t index) {
        uint32_t word;
        memcpy(&word, bits + index * sizeof word, sizeof word);
        return word;
      };
      chosen.token = seats.has_mask(seat, position)
                         ? first_allowed(chosen.token, s.config.vocab_size, word_at)
                         : kMaskMissed;
    }
    if (position == sampler.fails_at) chosen.token = kNotFinite;
    for (uint32_t i = 0; i < alternative_count(seats.sampling[seat], s.config.vocab_size); i++) {
      s.batch.alternatives[row][i] = sampler.ranked(context, i + 1);
    }
  }

  const uint32_t kv_words_;
  std::vector<uint64_t> kv_, contexts_;
};

// What a job gives alone, with no blocks, chunks or scheduler.
struct Reference {
  Sampler sampler;
  Tokens tokens;
  std::vector<uint64_t> contexts{};  // from which each position is predicted
  uint32_t reason = HL_END_LENGTH;

  Reference(const Job& job, uint32_t vocab_size)
      : sampler(job.sampling, job.biases.data(), job.biases.size(), vocab_size),
        tokens(job.prompt) {
    if (job.refusal) {
      reason = job.refusal;
      return;
    }
    uint64_t context = empty_context(job.tenant);
    for (uint32_t position = 0; position < job.prompt.size() + job.max_tokens; position++) {
      const bool drawn = position >= job.prompt.size();
      if (position > 0 && position == sampler.fails_at && (drawn || job.scores_prompt)) {
        reason = HL_END_NOT_FINITE;
        return;
      }
      contexts.push_back(context);
      if (drawn) {
        const uint32_t token =
            first_allowed(sampler.drawn(context, position), vocab_size, [&](uint32_t index) {
              return job.grammar ? mask_word(job.grammar, position, index) : ~0u;
            });
        if (token == kMaskEmpty) {
          reason = HL_END_EMPTY_MASK;
          return;
        }
        tokens.push_back(token);
      }
      if (drawn && std::count(job.stop_ids.begin(), job.stop_ids.end(), tokens.back())) {
        reason = HL_END_STOP;
        return;
      }
      context = fold(context, kv_of(context, tokens[position], position));
    }
  }
};

// For a job whose connection is gone: ends it, or says that it has to be sent again. One whose last
// token arrived without its final event has nothing left to ask for.
inline bool outlives_its_connection(Job& job, uint32_t vocab_size) {
  const Reference reference(job, vocab_size);
  const bool fails = reference.reason == HL_END_NOT_FINITE || reference.reason == HL_END_EMPTY_MASK;
  if (job.cancelled) {
    job.reason = HL_END_CANCELLED;
  } else if (!fails && !job.generated.empty() && job.known_tokens() == reference.tokens) {
    job.reason = reference.reason;
  }
  return job.reason == 0;
}

}  // namespace hl::test
