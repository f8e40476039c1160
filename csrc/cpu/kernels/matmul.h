// Activations times packed weights, with the bias, the gate and the residual fused in.
#pragma once

#include "cpu/kernels/packed_matrix.h"

namespace hl::cpu::HL_BUILD {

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

// A row or two wait for memory, which serves long streams best. More rows wait for the multipliers,
// and then small tasks let the threads end together.
inline uint32_t panels_per_task(const Step& step, uint32_t rows, uint32_t panels) {
  constexpr uint32_t kTasksPerThread = 5, kWidestTile = tile_panels(1);
  if (rows > 2) return rows > 2 * kTileRows ? 4 : 2;
  const uint32_t fair = panels / (step.pool.threads() * kTasksPerThread);
  return lesser(greater(fair / kWidestTile, 1u) * kWidestTile, kMostTaskPanels);
}

inline void matmul(const Step& step, const HlOperation& op) {
  const PackedMatrix matrix{step.weights + op.weight, op.dtype, op.input.width};
  const uint32_t rows = step.row_count(op);
  const uint32_t panels = ceil_div(op.output.width, op.gated ? kLanes : kPanelWidth);
  const uint32_t task_rows = round_up(ceil_div(rows, ceil_div(rows, kTaskRows)), kTileRows);
  const uint32_t row_tasks = ceil_div(rows, task_rows);
  const uint32_t task_panels = panels_per_task(step, rows, panels);
  const uint32_t panel_tasks = ceil_div(panels, task_panels);

  step.pool.run_in_stretches(row_tasks * panel_tasks, [&](uint32_t task, uint32_t thread) {
    const uint32_t row = task / panel_tasks * task_rows, panel = task % panel_tasks * task_panels;
    const uint32_t row_count = lesser(task_rows, rows - row);
    const uint32_t panel_count = lesser(task_panels, panels - panel);
    const auto row_at = [&](uint32_t i) { return step.rows(op.input)[row + i]; };
    const Rows sums =
        multiply_panels(step, thread, row, row_count, row_at, matrix, panel, panel_count);
    write_outputs(step, op, sums, row, row_count, panel, panel_count);
  });
}

}  // namespace hl::cpu::HL_BUILD
