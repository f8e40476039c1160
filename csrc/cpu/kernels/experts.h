// A mixture of experts: two matmuls over rows that are grouped by expert, and a weighted sum.
//
// A slot's result depends only on its row and its expert, and a row adds its slots best first. So
// neither the other rows nor the division into tasks can change a bit of it.
#pragma once

#include "cpu/kernels/experts_routing.h"

namespace hl::cpu::HL_BUILD {

class Mixture {
 public:
  // With no memory it only measures.
  Mixture(void* memory, const HlOperation& op, uint32_t rows)
      : op_(op),
        rows_(rows),
        gate_up_panels_(ceil_div(op.experts.width, kLanes)),
        down_panels_(ceil_div(op.output.width, kPanelWidth)),
        arena_(memory),
        routing_(arena_, op.experts, rows) {
    arena_.carve(activated_, routing_.slots(), gate_up_panels_ * kLanes);
    arena_.carve(results_, routing_.slots(), down_panels_ * kPanelWidth);
  }

  uint64_t bytes() const { return arena_.used(); }

  // A few rows wake the other threads twice, as a plain MLP does.
  void run(const Step& step) {
    routing_.route(step);
    gate_up(step);
    down(step);
    for_each_row(step, rows_, [&](uint32_t row) { add_results(row, step.rows(op_.output)[row]); });
  }

 private:
  void gate_up(const Step& step) {
    const Rows inputs = step.rows(op_.input);
    multiply_groups(
        step, {step.weights + op_.weight, op_.dtype, op_.input.width}, gate_up_panels_,
        [&](uint32_t slot) { return inputs[routing_.row_in(slot)]; },
        [&](uint32_t slot, uint32_t panel, const float* sums) {
          store(activated_[slot] + panel * kLanes, silu(load(sums)) * load(sums + kLanes));
        });
  }

  void down(const Step& step) {
    const HlExperts& experts = op_.experts;
    multiply_groups(
        step, {step.weights + experts.down, experts.down_dtype, experts.width}, down_panels_,
        [&](uint32_t slot) { return activated_[slot]; },
        [&](uint32_t slot, uint32_t panel, const float* sums) {
          memcpy(results_[slot] + panel * kPanelWidth, sums, kPanelWidth * sizeof *sums);
        });
  }

  void add_results(uint32_t row, float* out) const {
    const Choice* const choices = routing_.choices(row);
    for (uint32_t column = 0; column < op_.output.width; column += kPanelWidth) {
      Floats low{}, high{};
      for (uint32_t i = 0; i < op_.experts.chosen; i++) {
        const float* const result = results_[choices[i].slot] + column;
        low = multiply_add(broadcast(choices[i].share), load(result), low);
        high = multiply_add(broadcast(choices[i].share), load(result + kLanes), high);
      }
      store(out + column, load(out + column) + low);
      store(out + column + kLanes, load(out + column + kLanes) + high);
    }
  }

  // `matrix` holds one expert after another, in `panels` panels each.
  template <class Input, class Write>
  void multiply_groups(const Step& step, const PackedMatrix& matrix, uint32_t panels, Input input,
                       Write write) {
    // Tasks are small, so that the threads end together however uneven the groups are.
    constexpr uint32_t kTaskPanels = 4;
    const uint32_t group_tasks = ceil_div(panels, kTaskPanels);
    const uint32_t tasks = routing_.groups() * group_tasks;
    step.pool.run_in_stretches(tasks, [&](uint32_t task, uint32_t thread) {
      const Group group = routing_.group(task / group_tasks);
      const uint32_t panel = task % group_tasks * kTaskPanels;
      const uint32_t count = lesser(kTaskPanels, panels - panel);
      const auto row_at = [&](uint32_t i) { return input(group.first_slot + i); };
      const Rows sums = multiply_panels(step, thread, group.first_slot, group.rows, row_at, matrix,
                                        group.expert * panels + panel, count);
      for (uint32_t i = 0; i < group.rows; i++) {
        for (uint32_t p = 0; p < count; p++) {
          write(group.first_slot + i, panel + p, sums[i] + p * kPanelWidth);
        }
      }
    });
  }

  const HlOperation& op_;
  uint32_t rows_, gate_up_panels_, down_panels_;
  Arena arena_;
  Routing routing_;
  Table<float> activated_, results_;  // a row for each slot
};

inline void mix_experts(const Step& step, const HlOperation& op) {
  Mixture(step.scratch, op, step.row_count(op)).run(step);
}

}  // namespace hl::cpu::HL_BUILD
