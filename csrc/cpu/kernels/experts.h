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
    const uint64_t most_tasks = ceil_div(greater(gate_up_panels_, down_panels_), kLeastPanels);
    arena_.carve(tasks_, routing_.most_groups() * most_tasks);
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
  static constexpr uint32_t kLeastPanels = 4;

  struct Task {
    const Group* group;
    uint32_t first_panel, end_panel;
  };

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
    step.pool.run(plan_tasks(step.pool.threads(), panels), [&](uint32_t index, uint32_t thread) {
      const Task task = tasks_[index];
      const Group group = *task.group;
      const auto row_at = [&](uint32_t i) { return input(group.first_slot + i); };
      for (uint32_t panel = task.first_panel; panel < task.end_panel; panel += kMostTaskPanels) {
        const uint32_t count = lesser(kMostTaskPanels, task.end_panel - panel);
        const Rows sums = multiply_panels(step, thread, group.first_slot, group.rows, row_at,
                                          matrix, group.expert * panels + panel, count);
        for (uint32_t i = 0; i < group.rows; i++) {
          for (uint32_t p = 0; p < count; p++) {
            write(group.first_slot + i, panel + p, sums[i] + p * kPanelWidth);
          }
        }
      }
    });
  }

  // Each task takes a fixed part of the work that is left. So the first stream whole experts, and
  // the last are small enough for the threads to end together, however uneven the groups are.
  uint32_t plan_tasks(uint32_t threads, uint32_t panels) {
    // With fewer rows than a tile, a panel takes as long as memory needs to deliver it.
    const auto panel_cost = [](const Group& group) { return greater(group.rows, kTileRows); };
    uint64_t left = 0;
    for (const Group& group : routing_) left += uint64_t(panel_cost(group)) * panels;
    uint32_t count = 0;
    for (const Group& group : routing_) {
      for (uint32_t panel = 0; panel < panels;) {
        const uint64_t fair = left / (2 * threads * panel_cost(group) * kLeastPanels);
        const uint64_t wanted = greater<uint64_t>(fair, 1) * kLeastPanels;
        const uint32_t taken = uint32_t(lesser<uint64_t>(wanted, panels - panel));
        tasks_[count++] = {&group, panel, panel + taken};
        left -= uint64_t(panel_cost(group)) * taken;
        panel += taken;
      }
    }
    return count;
  }

  const HlOperation& op_;
  uint32_t rows_, gate_up_panels_, down_panels_;
  Arena arena_;
  Routing routing_;
  Task* tasks_;
  Table<float> activated_, results_;  // a row for each slot
};

inline void mix_experts(const Step& step, const HlOperation& op) {
  Mixture(step.scratch, op, step.row_count(op)).run(step);
}

}  // namespace hl::cpu::HL_BUILD
