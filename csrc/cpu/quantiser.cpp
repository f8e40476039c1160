#include "cpu/quantiser.h"

#include <limits>

#include "ring/portable.h"

namespace hl::cpu {
namespace {

template <class To, class From>
To as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

float widen(int16_t bf16) { return as<float>(uint32_t(bf16) << 16); }
float widen(int32_t f32) { return as<float>(f32); }

// Rounded up, so that no value exceeds 127. Subnormal scales would slow the kernels down.
uint16_t scale_for(float largest) {
  const float scale = largest / 127;
  return scale < std::numeric_limits<float>::min() ? 0 : (as<uint32_t>(scale) + 0xffff) >> 16;
}

// Weights come as integers: their order is that of the sizes, with NaNs last, and it vectorises.
template <class Bits>
uint64_t quantise(const Bits* weights, uint64_t groups, int8_t* __restrict values,
                  uint16_t* scales) {
  constexpr float kRounder = 0x1.8p23f;  // a sum with it has the integer in its low bits
  for (uint64_t group = 0; group < groups; group++) {
    Bits largest = 0;
    _Pragma("GCC unroll 1") for (uint32_t k = 0; k < HL_INT8_GROUP; k++) {
      largest = greater<Bits>(largest, weights[k] & std::numeric_limits<Bits>::max());
    }
    if (!(widen(largest) <= std::numeric_limits<float>::max())) return group;
    scales[group] = scale_for(widen(largest));
    const float scale = scales[group] ? widen(int16_t(scales[group])) : 1;
    for (uint32_t k = 0; k < HL_INT8_GROUP; k++) {
      values[k] = int8_t(as<uint32_t>(widen(weights[k]) / scale + kRounder));
    }
    weights += HL_INT8_GROUP;
    values += HL_INT8_GROUP;
  }
  return groups;
}

}  // namespace
}  // namespace hl::cpu

uint64_t hl_quantise_int8(const void* weights, uint32_t dtype, uint64_t groups, int8_t* values,
                          uint16_t* scales) {
  using hl::cpu::quantise;
  if (dtype == HL_F32)
    return quantise(static_cast<const int32_t*>(weights), groups, values, scales);
  return quantise(static_cast<const int16_t*>(weights), groups, values, scales);
}
