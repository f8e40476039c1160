// Activations times packed weights, with the bias, the gate and the residual fused in.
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

// Calls body(dtype), with the dtype as a compile-time constant.
template <class Body>
void with_dtype(uint32_t dtype, Body body) {
  if (dtype == HL_BF16) return body(std::integral_constant<uint32_t, HL_BF16>{});
  if (dtype == HL_F16) return body(std::integral_constant<uint32_t, HL_F16>{});
  body(std::integral_constant<uint32_t, HL_F32>{});
}

// `depth` inputs of some panels of a matrix.
template <uint32_t Dtype>
struct Weights {
  static constexpr uint32_t kRowBytes = kPanelWidth * sizeof(Element<Dtype>);
  static constexpr uint32_t kPrefetchingPasses = 2;
  static constexpr uint32_t kStreamingLeadBytes = 256;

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
      return {depth, at, panel_size, reinterpret_cast<const char*>(at) + kStreamingLeadBytes,
              kRowBytes};
    }
    const uint64_t step = kRowBytes / kPrefetchingPasses;
    const char* const next = reinterpret_cast<const char*>(at + P * panel_size);
    return {depth, at, panel_size, next + place.pass % kPrefetchingPasses * step * depth, step};
  }
};

// A slice of a task's rows stays in L2.
constexpr uint32_t kTaskRows = 8 * kTileRows;
constexpr uint32_t kSliceDepth = 1536;
constexpr uint32_t kLeastTaskPanels = 4, kMostTaskPanels = 16;
constexpr uint32_t kSumsStride = kMostTaskPanels * kPanelWidth + kCacheLine / sizeof(float);
constexpr uint64_t kMatmulScratchBytes = kTaskRows * kSumsStride * sizeof(float);

inline void write_outputs(const Step& step, const HlOperation& op, Rows sums, uint32_t first_row,
                          uint32_t rows, uint32_t first_panel, uint32_t panels) {
  const float* const bias = step.vector(op.second);
  const Rows outputs = step.rows(op.output).from(first_row);
  const bool gated = op.gated, accumulate = op.accumulate;
  const auto put = [&](float* to, Floats value) {
    store(to, accumulate ? load(to) + value : value);
  };
  for (uint32_t row = 0; row < rows; row++) {
    float* const out = outputs[row];
    for (uint32_t p = 0; p < panels; p++) {
      const uint32_t panel = first_panel + p;
      PanelRow sum = load_panel_row<HL_F32>(sums[row] + p * kPanelWidth);
      if (bias) {
        sum.low += load(bias + panel * kPanelWidth);
        sum.high += load(bias + panel * kPanelWidth + kLanes);
      }
      if (gated) {
        put(out + panel * kLanes, silu(sum.low) * sum.high);
      } else {
        put(out + panel * kPanelWidth, sum.low);
        put(out + panel * kPanelWidth + kLanes, sum.high);
      }
    }
  }
}

template <uint32_t Dtype>
void matmul_in(const Step& step, const HlOperation& op) {
  constexpr uint32_t kTasksPerThread = 5;
  const uint32_t rows = step.row_count(op), inputs = op.input.width;
  const uint32_t panels = ceil_div(op.output.width, op.gated ? kLanes : kPanelWidth);
  const uint32_t task_rows = round_up(ceil_div(rows, ceil_div(rows, kTaskRows)), kTileRows);
  const uint32_t row_tasks = ceil_div(rows, task_rows);
  const uint32_t fair = panels * row_tasks / (step.pool.threads() * kTasksPerThread);
  const uint32_t task_panels =
      lesser(greater(fair / kLeastTaskPanels, 1u) * kLeastTaskPanels, kMostTaskPanels);
  const uint32_t panel_tasks = ceil_div(panels, task_panels);
  const uint32_t depth =
      rows <= kTileRows ? inputs : ceil_div(inputs, ceil_div(inputs, kSliceDepth));
  const uint64_t panel_size = uint64_t(inputs) * kPanelWidth;
  const auto* const matrix = reinterpret_cast<const Element<Dtype>*>(step.weights + op.weight);

  step.pool.run(row_tasks * panel_tasks, [&](uint32_t task, uint32_t thread) {
    const uint32_t row = task / panel_tasks * task_rows, panel = task % panel_tasks * task_panels;
    const uint32_t row_count = lesser(task_rows, rows - row);
    const uint32_t panel_count = lesser(task_panels, panels - panel);
    const Rows sums{static_cast<float*>(step.thread_scratch(thread)), kSumsStride};
    for (uint32_t k = 0; k < inputs; k += depth) {
      const Weights<Dtype> slice{matrix + panel * panel_size + k * kPanelWidth, panel_size,
                                 lesser(depth, inputs - k)};
      multiply(step.rows(op.input).from(row, k), row_count, slice, panel_count, sums, k > 0);
    }
    write_outputs(step, op, sums, row, row_count, panel, panel_count);
  });
}

inline void matmul(const Step& step, const HlOperation& op) {
  with_dtype(op.dtype, [&](auto dtype) { matmul_in<dtype()>(step, op); });
}

}  // namespace hl::cpu::HL_BUILD
