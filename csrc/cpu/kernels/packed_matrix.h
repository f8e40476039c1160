// Some rows times some panels of a packed matrix of any dtype, on one thread.
//
// A dtype's layout is known only to its packer and to its format, which has:
//   panel_bytes(inputs)
//   read_output(panel, column, inputs, to)   one output's weights, as floats
//   prepare(row, inputs, to)                 rounds or quantises, into prepared_stride(inputs)
//   multiply(prepared, rows, inputs, first_panel, panels, sums)
// A row's sums may not depend on which rows or panels it is multiplied with.
#pragma once

#include <utility>

#include "cpu/kernels/float_format.h"
#include "cpu/kernels/int8_format.h"

namespace hl::cpu::HL_BUILD {

template <class Body>
auto with_format(uint32_t dtype, Body body) {
  if (dtype == HL_BF16) return body(FloatFormat<HL_BF16>{});
  if (dtype == HL_INT8) return body(Int8Format{});
  if (dtype == HL_F16) return body(FloatFormat<HL_F16>{});
  return body(FloatFormat<HL_F32>{});
}

struct PackedMatrix {
  const uint8_t* start;
  uint32_t dtype, inputs;

  const uint8_t* panel(uint64_t index) const {
    return start +
           index * with_format(dtype, [&](auto format) { return format.panel_bytes(inputs); });
  }
};

// The most rows and panels of one `multiply_panels`.
constexpr uint32_t kTaskRows = 8 * kTileRows, kMostTaskPanels = 16;
constexpr uint32_t kLineFloats = kCacheLine / sizeof(float);
constexpr uint32_t kSumsStride = kMostTaskPanels * kPanelWidth + kLineFloats;

// In floats. With the extra line, the rows of a tile never all fall in one cache set.
constexpr uint32_t prepared_stride(uint32_t inputs) {
  return round_up<uint32_t>(inputs, HL_CPU_ROW_ALIGNMENT) + kLineFloats;
}

constexpr uint64_t matmul_scratch_bytes(uint32_t most_inputs) {
  return uint64_t(kTaskRows) * (kSumsStride + prepared_stride(most_inputs)) * sizeof(float);
}

// Whether this thread's last call named the same rows, within the pool's current job.
inline bool holds_rows(const ThreadPool& pool, uint32_t rows_name) {
  thread_local uint64_t held = 0;
  const uint64_t wanted = pool.job() << 32 | rows_name;
  return std::exchange(held, wanted) == wanted;
}

// Call it in a task. Returns the sums of `row_at(0)` to `row_at(rows - 1)`, in the thread's
// scratch. Tasks of one job that give the same `rows_name` have the same rows, which a thread
// prepares once.
template <class RowAt>
Rows multiply_panels(const Step& step, uint32_t thread, uint32_t rows_name, uint32_t rows,
                     RowAt row_at, const PackedMatrix& matrix, uint32_t first_panel,
                     uint32_t panels) {
  const Rows sums{static_cast<float*>(step.thread_scratch(thread)), kSumsStride};
  const Rows prepared{sums[kTaskRows], prepared_stride(matrix.inputs)};
  with_format(matrix.dtype, [&](auto format) {
    if (!holds_rows(step.pool, rows_name)) {
      for (uint32_t i = 0; i < rows; i++) format.prepare(row_at(i), matrix.inputs, prepared[i]);
    }
    format.multiply(prepared, rows, matrix.inputs, matrix.panel(first_panel), panels, sums);
  });
  return sums;
}

}  // namespace hl::cpu::HL_BUILD
