// Vector arithmetic that several kernels share. Each reduction has one fixed order.
#pragma once

#include <cmath>

#include "cpu/kernels/simd.h"

namespace hl::cpu::HL_BUILD {

HL_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
HL_INLINE Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

template <class Combine>
HL_INLINE float fold_lanes(Floats vector, Combine combine) {
  float lanes[kLanes];
  store(lanes, vector);
  HL_UNROLL for (uint32_t half = kLanes / 2; half > 0; half /= 2) {
    HL_UNROLL for (uint32_t i = 0; i < half; i++) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

HL_INLINE float sum_lanes(Floats vector) {
  return fold_lanes(vector, [](float a, float b) { return a + b; });
}

HL_INLINE float largest_lane(Floats vector) {
  return fold_lanes(vector, [](float a, float b) { return a > b ? a : b; });
}

// e^x within two units in the last place, for x up to 88. Exactly 0 below -87.
HL_INLINE Floats exponential(Floats x) {
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693145751953125f, kLn2Low = 1.42860682e-6f;
  // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Floats rounded = multiply_add(x, broadcast(kLog2E), broadcast(kRounder));
  const Floats whole = rounded - kRounder;
  const Floats rest =
      multiply_add(whole, broadcast(-kLn2Low), multiply_add(whole, broadcast(-kLn2High), x));
  Floats series = broadcast(1.0f / 720);
  constexpr float kTerms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
  HL_UNROLL for (const float term : kTerms) series = multiply_add(series, rest, broadcast(term));
  return x < -87.0f ? Floats{} : series * Floats(Words(rounded) << 23);
}

HL_INLINE Floats silu(Floats x) { return x / (1.0f + exponential(smaller(-x, broadcast(88)))); }

// Of whole vectors: `count` is a multiple of kLanes.
inline float largest(const float* values, uint32_t count) {
  Floats even = broadcast(-INFINITY), odd = even;
  uint32_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = larger(even, load(values + i));
    odd = larger(odd, load(values + i + kLanes));
  }
  if (i < count) even = larger(even, load(values + i));
  return largest_lane(larger(even, odd));
}

// to[i] = e^((from[i] - peak) * scale), for whole vectors. Returns their sum.
inline float exponentiate(const float* from, float* to, uint32_t count, float peak, float scale) {
  Floats sum{};
  for (uint32_t i = 0; i < count; i += kLanes) {
    const Floats weight = exponential((load(from + i) - peak) * scale);
    store(to + i, weight);
    sum += weight;
  }
  return sum_lanes(sum);
}

inline void fill(float* values, uint32_t from, uint32_t to, float value) {
  for (uint32_t i = from; i < to; i++) values[i] = value;
}

inline void rms_normalise(const float* input, const float* weight, float* output, uint32_t width,
                          float epsilon) {
  Floats squares{};
  uint32_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    squares = multiply_add(load(input + i), load(input + i), squares);
  }
  float sum = sum_lanes(squares);
  for (; i < width; i++) sum += input[i] * input[i];
  const float scale = 1.0f / std::sqrt(sum / float(width) + epsilon);
  for (i = 0; i < width; i++) output[i] = input[i] * scale * weight[i];
}

}  // namespace hl::cpu::HL_BUILD
