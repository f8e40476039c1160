// Finds the cut-offs of top-k and top-p in linear time, without sorting the vocabulary.
// Values that tie at a cut-off are all kept.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/kernels/math.h"

namespace hl::cpu::HL_BUILD {

// Calls body(i) for each value above `floor`, which body may raise. `count` is whole vectors.
template <class Body>
void for_each_above(const float* values, uint32_t count, const float& floor, Body body) {
  constexpr uint32_t kStretch = 8 * kLanes;
  for (uint32_t start = 0; start < count; start += kStretch) {
    const uint32_t length = lesser(kStretch, count - start);
    if (!(largest(values + start, length) > floor)) continue;
    for (uint32_t i = start; i < start + length; i++) {
      if (values[i] > floor) body(i);
    }
  }
}

// `spare` has room for `count` values.
inline float kth_largest(const float* values, uint32_t count, uint32_t k, float* spare) {
  constexpr uint32_t kLeastSlack = 256;
  float floor = -INFINITY;
  uint32_t held = 0;
  const auto keep_k = [&] {
    std::nth_element(spare, spare + k - 1, spare + held, std::greater<float>());
    floor = spare[k - 1];
    held = k;
  };
  for_each_above(values, count, floor, [&](uint32_t i) {
    spare[held++] = values[i];
    if (held == 2 * k + kLeastSlack) keep_k();
  });
  if (held >= k) keep_k();
  return floor;
}

// The least weight in the smallest set of heaviest weights that holds `share` of `total`.
inline float nucleus_floor(const float* weights, uint32_t count, double total, float share,
                           float* spare) {
  // All the weights at or below this, together, are less than what the nucleus leaves out.
  const auto negligible = float(total * (1 - double(share)) / (2.0 * count));
  float* end = spare;
  for_each_above(weights, count, negligible, [&](uint32_t i) { *end++ = weights[i]; });

  double missing = total * share;
  float* begin = spare;
  while (end - begin > 1) {
    float* const middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end, std::greater<float>());
    double heavier = 0;
    for (const float* weight = begin; weight < middle; weight++) heavier += *weight;
    if (heavier >= missing) {
      end = middle;
    } else {
      missing -= heavier;
      begin = middle;
    }
  }
  return *begin;
}

}  // namespace hl::cpu::HL_BUILD
