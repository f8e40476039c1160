// Matrices of int8 weights, multiplied in integers by rows that are quantised to 16 bits.
//
// Rows get 16 bits because that costs nothing: on AVX2 a product of bytes that cannot saturate
// takes as many instructions. So an outlier does not wipe out the rest of its group.
//
// A group's sum is exact, and each output adds its groups in rising order, whatever the tile's
// shape.
#pragma once

#include "cpu/kernels/float_format.h"
#include "cpu/kernels/int8_simd.h"

namespace hl::cpu::HL_BUILD {

constexpr Int8Layout kInt8(kLanes);

// One group of a prepared row.
struct __attribute__((may_alias)) RowGroup {
  int32_t pairs[HL_INT8_GROUP / 2];
  float scale;
};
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

// R rows times one panel.
template <uint32_t R>
__attribute__((noinline)) void multiply_int8_tile(Rows left, const uint8_t* weights,
                                                  uint32_t groups, Rows out) {
  constexpr uint32_t kLeadBytes = 1024;
  PanelRow totals[R] = {};
  for (uint64_t g = 0; g < groups; g++, weights += kInt8.group_bytes) {
    const auto group = [&](uint32_t r) { return reinterpret_cast<const RowGroup*>(left[r]) + g; };
    Integers low[R] = {}, high[R] = {};
    _Pragma("GCC unroll 16") for (uint32_t k = 0; k < HL_INT8_GROUP / 2; k++) {
      const uint8_t* const at = weights + kInt8.value_at(2 * k, 0);
      if (k * kInt8.pair_bytes % kCacheLine == 0) __builtin_prefetch(at + kLeadBytes);
      const Pairs first = load_pairs(at), second = load_pairs(at + sizeof(BytePairs));
      HL_UNROLL for (uint32_t r = 0; r < R; r++) {
        low[r] = add_products(low[r], first, group(r)->pairs[k]);
        high[r] = add_products(high[r], second, group(r)->pairs[k]);
      }
    }
    const PanelRow scales = load_panel_row<HL_BF16>(reinterpret_cast<const uint16_t*>(weights));
    HL_UNROLL for (uint32_t r = 0; r < R; r++) {
      const auto add = [&](Floats& total, Integers sum, Floats scale) {
        total = multiply_add(__builtin_convertvector(sum, Floats) * scale,
                             broadcast(group(r)->scale), total);
      };
      add(totals[r].low, low[r], scales.low);
      add(totals[r].high, high[r], scales.high);
    }
  }
  HL_UNROLL for (uint32_t r = 0; r < R; r++) {
    store(out[r], totals[r].low);
    store(out[r] + kLanes, totals[r].high);
  }
}

template <uint32_t R = kTileRows>
HL_INLINE auto int8_tile_function(uint32_t rows) {
  if constexpr (R > 1) {
    if (rows < R) return int8_tile_function<R - 1>(rows);
  }
  return &multiply_int8_tile<R>;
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
    const uint32_t passes = ceil_div(rows, kTileRows), least = rows / passes,
                   longer = rows % passes;
    for (uint32_t panel = 0; panel < panels; panel++) {
      const uint8_t* const weights = first_panel + panel * panel_bytes(inputs);
      for (uint32_t pass = 0, row = 0; pass < passes; pass++) {
        const uint32_t count = least + (pass < longer);
        int8_tile_function(count)(prepared.from(row), weights, groups,
                                  sums.from(row, panel * kPanelWidth));
        row += count;
      }
    }
  }
};

}  // namespace hl::cpu::HL_BUILD
