// Chooses each row's token. Logprobs are those of the model's own distribution; then come the
// bias, min_tokens, the penalties, the mask, temperature, min_p, top_k and top_p.
//
// The parameters are a frontend's bytes, so any bits at all must still give a token in range.
#pragma once

#include "cpu/kernels/truncation.h"
#include "cpu/step.h"

namespace hl::cpu::HL_BUILD {

struct SamplingScratch {
  float *adjusted, *weights, *spare;
  uint32_t* counts;
  uint64_t bytes;

  SamplingScratch(void* memory, uint32_t vocab_size) {
    Arena arena(memory);
    float** const arrays[] = {&adjusted, &weights, &spare};
    for (float** array : arrays) arena.carve(*array, round_up(vocab_size, kLanes));
    arena.carve(counts, vocab_size);
    bytes = arena.used();
  }
};

// In [0, 1), and a function of these three alone, so a resumed request continues as it would have.
inline double uniform(uint64_t seed, uint32_t choice, uint32_t position) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  const uint64_t counter = uint64_t(choice) << 32 | position;
  return double(mix(mix(seed + kGolden) + mix(counter + 1)) >> 11) * 0x1p-53;
}

class RowSampler {
 public:
  RowSampler(const Step& step, uint32_t row, uint32_t thread)
      : seats_(step.scheduler.seats),
        seat_(step.batch().row_seat[row]),
        position_(step.batch().predicted_position(row)),
        sampling_(seats_.sampling[seat_]),
        vocab_(step.scheduler.config.vocab_size),
        padded_(round_up(vocab_, kLanes)),
        scratch_(step.thread_scratch(thread), vocab_) {}

  // `logits` has `width` values, of which the first vocab_size are tokens, and is overwritten.
  HlLogprob choose(float* logits, uint32_t width, HlLogprob* alternatives) const {
    if (!all_finite(logits, width)) return {kNotFinite, 0};
    const bool reports = sampling_.logprobs >= 0;
    const float normaliser = reports ? log_sum_exp(logits, width) : 0;
    fill(logits, vocab_, padded_, -INFINITY);
    find_alternatives(logits, normaliser, alternatives);
    const bool given = position_ < seats_.length[seat_];
    const uint32_t token = given ? seats_.tokens[seat_][position_] : generate(logits);
    if (token >= vocab_) return {token, 0};
    return {token, reports ? bounded(logits[token] - normaliser) : 0};
  }

 private:
  static constexpr float kLargestLogit = 1e30f;
  static constexpr float kLeastTemperature = 1e-5f, kMostTemperature = 1e20f;

  // NaN becomes the lower bound.
  static float bounded(float logit) {
    return logit > -kLargestLogit ? lesser(logit, kLargestLogit) : -kLargestLogit;
  }

  static bool all_finite(float* logits, uint32_t width) {
    fill(logits, width, round_up(width, kLanes), 0);
    Integers finite = ~Integers{};
    for (uint32_t i = 0; i < width; i += kLanes) {
      finite &= Floats(load<Words>(logits + i) & 0x7fffffff) <= kLargestLogit;
    }
    return sum_lanes(__builtin_convertvector(finite, Floats)) == -float(kLanes);
  }

  static float log_sum_exp(float* logits, uint32_t width) {
    constexpr uint32_t kStretch = 1024;
    const uint32_t count = round_up(width, kLanes);
    fill(logits, width, count, -INFINITY);
    const float peak = largest(logits, count);
    float weights[kStretch];
    double total = 0;
    for (uint32_t i = 0; i < count; i += kStretch) {
      total += exponentiate(logits + i, weights, lesser(kStretch, count - i), peak, 1);
    }
    return peak + float(std::log(total));
  }

  // Among equal logits the lower id comes first, as in a greedy choice.
  void find_alternatives(const float* logits, float normaliser, HlLogprob* best) const {
    const uint32_t wanted = alternative_count(sampling_, vocab_);
    if (wanted == 0) return;
    float floor = -INFINITY;
    uint32_t held = 0;
    for_each_above(logits, padded_, floor, [&](uint32_t token) {
      uint32_t at = held < wanted ? held++ : wanted - 1;
      for (; at > 0 && best[at - 1].logprob < logits[token]; at--) best[at] = best[at - 1];
      best[at] = {token, logits[token]};
      if (held == wanted) floor = best[wanted - 1].logprob;
    });
    for (uint32_t i = 0; i < wanted; i++) best[i].logprob = bounded(best[i].logprob - normaliser);
  }

  uint32_t generate(const float* logits) const {
    if (!seats_.mask[seat_]) return draw(adjust(logits));
    return seats_.has_mask(seat_, position_) ? draw(apply_mask(adjust(logits))) : kMaskMissed;
  }

  // Its bans lie below those of min_tokens, so a mask that allows only stop ids gets one. Each word
  // is read once, so even a mask that changes meanwhile leaves one consistent row.
  const float* apply_mask(const float* logits) const {
    constexpr uint32_t kWordBits = 64;
    const uint64_t* const words = seats_.mask[seat_] + kMaskBitsOffset / kWordBytes;
    Words lane_bits;
    for (uint32_t lane = 0; lane < kLanes; lane++) lane_bits[lane] = 1u << lane;
    for (uint32_t start = 0; start < padded_; start += kWordBits) {
      const uint64_t word = load_covered(words + start / kWordBits);
      for (uint32_t i = start; i < lesser(start + kWordBits, padded_); i += kLanes) {
        const Integers allowed = (lane_bits & uint32_t(word >> (i - start))) != 0;
        store(scratch_.adjusted + i, allowed ? load(logits + i) : broadcast(-INFINITY));
      }
    }
    return scratch_.adjusted;
  }

  const float* adjust(const float* logits) const {
    const bool too_early = position_ - seats_.prompt_tokens[seat_] < sampling_.min_tokens;
    const bool penalised = sampling_.repetition_penalty != 1 || sampling_.presence_penalty != 0 ||
                           sampling_.frequency_penalty != 0;
    if (!too_early && !penalised && seats_.bias_count[seat_] == 0) return logits;

    float* const adjusted = scratch_.adjusted;
    memcpy(adjusted, logits, padded_ * sizeof(float));
    for (uint32_t i = 0; i < seats_.bias_count[seat_]; i++) {
      HlBias bias;
      memcpy(&bias, seats_.biases[seat_] + i * kBiasWords, sizeof bias);
      adjusted[bias.token] = bounded(adjusted[bias.token] + bias.bias);
    }
    if (penalised) penalise(adjusted);
    for (uint32_t i = 0; too_early && i < seats_.stop_id_count[seat_]; i++) {
      adjusted[seats_.stop_ids[seat_][i]] = -2 * kLargestLogit;
    }
    return adjusted;
  }

  // Repetition counts the prompt too; presence and frequency count only what was generated.
  void penalise(float* logits) const {
    constexpr uint32_t kDone = ~0u;
    const uint32_t* const tokens = seats_.tokens[seat_];
    uint32_t* const counts = scratch_.counts;
    for (uint32_t i = 0; i < position_; i++) counts[tokens[i]] = 0;
    for (uint32_t i = seats_.prompt_tokens[seat_]; i < position_; i++) counts[tokens[i]]++;
    for (uint32_t i = 0; i < position_; i++) {
      uint32_t& count = counts[tokens[i]];
      if (count == kDone) continue;
      float logit = logits[tokens[i]];
      logit =
          logit > 0 ? logit / sampling_.repetition_penalty : logit * sampling_.repetition_penalty;
      if (count) logit -= sampling_.frequency_penalty * float(count) + sampling_.presence_penalty;
      logits[tokens[i]] = bounded(logit);
      count = kDone;
    }
  }

  // Zeroes the weights whose key is below `floor`, and returns the sum of the others.
  double cut(const float* keys, float floor) const {
    double total = 0;
    for (uint32_t start = 0; start < padded_; start += kDrawStretch) {
      for (uint32_t i = start; i < lesser(start + kDrawStretch, padded_); i += kLanes) {
        store(scratch_.weights + i, load(keys + i) < floor ? Floats{} : load(scratch_.weights + i));
      }
      total += stretch_weight(start);
    }
    return total;
  }

  static constexpr uint32_t kDrawStretch = 256;

  float stretch_weight(uint32_t start) const {
    Floats sum{};
    for (uint32_t i = start; i < lesser(start + kDrawStretch, padded_); i += kLanes) {
      sum += load(scratch_.weights + i);
    }
    return sum_lanes(sum);
  }

  // No cut removes the likeliest token, whose weight is exactly 1.
  uint32_t draw(const float* logits) const {
    const float peak = largest(logits, padded_);
    if (peak == -INFINITY) return kMaskEmpty;
    const auto likeliest = [&] {
      return uint32_t(std::find(logits, logits + vocab_, peak) - logits);
    };
    if (!(sampling_.temperature >= kLeastTemperature)) return likeliest();

    float* const weights = scratch_.weights;
    exponentiate(logits, weights, padded_, peak,
                 1 / lesser(sampling_.temperature, kMostTemperature));
    double total = cut(weights, sampling_.min_p > 0 ? lesser(sampling_.min_p, 1.0f) : 0);
    if (sampling_.top_k > 0 && sampling_.top_k < vocab_) {
      total = cut(logits, kth_largest(logits, padded_, sampling_.top_k, scratch_.spare));
    }
    if (sampling_.top_p < 1) {
      const float share = greater(sampling_.top_p, 0.0f);
      total = cut(weights, nucleus_floor(weights, padded_, total, share, scratch_.spare));
    }

    double left = total * uniform(sampling_.seed, sampling_.choice, position_);
    uint32_t token = 0;
    for (; token < padded_ && left >= stretch_weight(token); token += kDrawStretch) {
      left -= stretch_weight(token);
    }
    for (; token < vocab_; token++) {
      if ((left -= weights[token]) < 0) return token;
    }
    return likeliest();  // rounding left a sliver past the last weight
  }

  const Seats& seats_;
  const uint32_t seat_, position_;
  const HlSampling& sampling_;
  const uint32_t vocab_, padded_;
  const SamplingScratch scratch_;
};

inline void sample(const Step& step, const HlOperation& op) {
  const Batch& batch = step.batch();
  step.pool.run(batch.logit_rows, [&](uint32_t row, uint32_t thread) {
    batch.chosen[row] =
        RowSampler(step, row, thread)
            .choose(step.rows(op.input)[row], op.input.width, batch.alternatives[row]);
  });
}

}  // namespace hl::cpu::HL_BUILD
