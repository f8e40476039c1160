// Matrices of int8 weights, multiplied in integers by rows that are quantised to 16 bits.
//
// Rows get 16 bits because that costs nothing: on AVX2, a product of bytes that cannot saturate
// takes as many instructions. So an outlier does not wipe out the rest of its group.
#pragma once

#include "cpu/kernels/int8_product.h"

namespace hl::cpu::HL_BUILD {

// So a quantised row fits where its floats would.
static_assert(sizeof(RowGroup) <= HL_INT8_GROUP * sizeof(float));
static_assert(HL_CPU_ROW_ALIGNMENT % HL_INT8_GROUP == 0);

// A NaN or an infinity becomes the scale, so none of the row's sums is finite.
HL_INLINE void quantise_group(const float* values, RowGroup& group) {
  constexpr float kMost = 32767, kLeastPeak = 0x1p-100f;  // which keeps kMost / peak finite
  constexpr float kRounder = 0x1.8p23f;  // a sum with it has the integer in its low bits
  // As integers, sizes keep their order and NaNs come last.
  Integers sizes = Integers(broadcast(kLeastPeak));
  HL_UNROLL for (uint32_t k = 0; k < HL_INT8_GROUP; k += kLanes) {
    const Integers size = load<Integers>(values + k) & 0x7fffffff;
    sizes = size > sizes ? size : sizes;
  }
  const float peak = fold_lanes(Floats(sizes), [](float a, float b) {
    return load<int32_t>(&a) > load<int32_t>(&b) ? a : b;
  });
  group.scale = peak * (1 / kMost);
  const Floats inverse = broadcast(kMost / peak);
  HL_UNROLL for (uint32_t k = 0; k < HL_INT8_GROUP; k += kLanes) {
    const Floats rounded = multiply_add(load(values + k), inverse, broadcast(kRounder));
    store(group.pairs + k / 2, __builtin_convertvector(Words(rounded), Halves));
  }
}

struct Int8Format {
  static uint64_t panel_bytes(uint32_t inputs) { return kInt8.panel_bytes(inputs); }

  static void read_output(const uint8_t* panel, uint32_t column, uint32_t inputs, float* to) {
    for (uint32_t first = 0; first < inputs; first += HL_INT8_GROUP, panel += kInt8.group_bytes) {
      float scale;
      FloatFormat<HL_BF16>::read_output(panel, column, 1, &scale);
      for (uint32_t k = 0; k < lesser<uint32_t>(HL_INT8_GROUP, inputs - first); k++) {
        to[first + k] = float(int8_t(panel[kInt8.value_at(k, column)])) * scale;
      }
    }
  }

  static void prepare(const float* row, uint32_t inputs, float* to) {
    RowGroup* group = reinterpret_cast<RowGroup*>(to);
    for (; inputs >= HL_INT8_GROUP; inputs -= HL_INT8_GROUP, row += HL_INT8_GROUP) {
      quantise_group(row, *group++);
    }
    if (inputs == 0) return;
    float padded[HL_INT8_GROUP] = {};
    quantise_group(static_cast<float*>(memcpy(padded, row, inputs * sizeof *row)), *group);
  }

  static void multiply(Rows prepared, uint32_t rows, uint32_t inputs, const uint8_t* first_panel,
                       uint32_t panels, Rows sums) {
    const uint32_t groups = ceil_div<uint32_t>(inputs, HL_INT8_GROUP);
    multiply_int8(prepared, rows, first_panel, groups, panels, sums);
  }
};

}  // namespace hl::cpu::HL_BUILD
