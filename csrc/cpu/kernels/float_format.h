// Matrices of floating-point weights, multiplied in float32.
#pragma once

#include <type_traits>

#include "cpu/kernels/product.h"

namespace hl::cpu::HL_BUILD {

template <uint32_t Dtype>
using Element = std::conditional_t<Dtype == HL_F32, float, uint16_t>;

template <uint32_t Dtype>
HL_INLINE PanelRow load_panel_row(const Element<Dtype>* from) {
  if constexpr (Dtype == HL_BF16) {
    const Words pairs = load<Words>(from);
    return {Floats(pairs << 16), Floats(pairs & 0xffff0000u)};
  } else if constexpr (Dtype == HL_F16) {
    return {widen(load<Halves>(from)), widen(load<Halves>(from + kLanes))};
  } else {
    return {load(from), load(from + kLanes)};
  }
}

// `depth` inputs of some panels of a matrix.
template <uint32_t Dtype>
struct Weights {
  static constexpr uint32_t kRowBytes = kPanelWidth * sizeof(Element<Dtype>);
  static constexpr uint32_t kPrefetchingPasses = 2;

  const Element<Dtype>* start;
  uint64_t panel_size;
  uint32_t depth;

  template <uint32_t P>
  struct Cursor {
    static constexpr uint32_t first = 0;
    uint32_t count;
    const Element<Dtype>* at;
    uint64_t panel_size;
    const char* ahead;
    uint64_t ahead_step;

    HL_INLINE PanelRow load(uint64_t k, uint32_t p) const {
      return load_panel_row<Dtype>(at + p * panel_size + k * kPanelWidth);
    }

    HL_INLINE void prefetch(uint64_t k) const {
      HL_UNROLL for (uint32_t p = 0; p < P; p++) {
        __builtin_prefetch(ahead + p * panel_size * sizeof *at + k * ahead_step);
      }
    }
  };

  static constexpr uint32_t runs() { return 1; }

  // One pass just streams. Of several, two each fetch half of the next tile's panels, which is
  // about as fast as memory delivers.
  template <uint32_t P>
  HL_INLINE Cursor<P> open(uint32_t, Place place) const {
    const Element<Dtype>* const at = start + place.panel * panel_size;
    if (place.passes == 1) {
      // A lone stream needs a long lead. Of several, all but the last would run into the next.
      constexpr uint32_t kLeadBytes = 4096 / (P * P);
      return {depth, at, panel_size, reinterpret_cast<const char*>(at) + kLeadBytes, kRowBytes};
    }
    const uint64_t step = kRowBytes / kPrefetchingPasses;
    const char* const next = reinterpret_cast<const char*>(at + P * panel_size);
    return {depth, at, panel_size, next + place.pass % kPrefetchingPasses * step * depth, step};
  }
};

template <uint32_t Dtype>
struct FloatFormat {
  static uint64_t panel_bytes(uint32_t inputs) {
    return uint64_t(inputs) * Weights<Dtype>::kRowBytes;
  }

  static void read_output(const uint8_t* panel, uint32_t column, uint32_t inputs, float* to) {
    const auto* const rows = reinterpret_cast<const Element<Dtype>*>(panel);
    for (uint64_t k = 0; k < inputs; k++) {
      const PanelRow values = load_panel_row<Dtype>(rows + k * kPanelWidth);
      const Floats half = column < kLanes ? values.low : values.high;
      to[k] = half[column % kLanes];
    }
  }

  static void prepare(const float* row, uint32_t inputs, float* to) {
    memcpy(to, row, inputs * sizeof *row);
  }

  static void multiply(Rows prepared, uint32_t rows, uint32_t inputs, const uint8_t* first_panel,
                       uint32_t panels, Rows sums) {
    // A slice of the rows stays in L2.
    constexpr uint32_t kSliceDepth = 1536;
    const auto* const matrix = reinterpret_cast<const Element<Dtype>*>(first_panel);
    const uint32_t depth =
        rows <= kTileRows ? inputs : ceil_div(inputs, ceil_div(inputs, kSliceDepth));
    for (uint32_t k = 0; k < inputs; k += depth) {
      const Weights<Dtype> slice{matrix + k * kPanelWidth, uint64_t(inputs) * kPanelWidth,
                                 lesser(depth, inputs - k)};
      HL_BUILD::multiply(prepared.from(0, k), rows, slice, panels, sums, k > 0);
    }
  }
};

}  // namespace hl::cpu::HL_BUILD
