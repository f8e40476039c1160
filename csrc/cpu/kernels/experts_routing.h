// Chooses each row's experts, and groups the rows by expert.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/kernels/rowwise.h"

namespace hl::cpu::HL_BUILD {

// One of a row's experts. Choices sorted by expert fill the *slots*, one each.
struct Choice {
  uint32_t expert, slot;
  float share;
};

// Some of one expert's slots: no more than one `multiply_panels` takes.
struct Group {
  uint32_t expert, first_slot, rows;
};

// Best first, and of equal scores the lower index first. A NaN comes before any number, so that it
// reaches the shares.
inline void choose_best(const float* scores, uint32_t experts, uint32_t chosen, Choice* best) {
  for (uint32_t expert = 0; expert < experts; expert++) {
    const auto beats = [&](const Choice& other) {
      return std::isnan(scores[expert]) || scores[expert] > scores[other.expert];
    };
    uint32_t place = lesser(expert, chosen);
    for (; place > 0 && beats(best[place - 1]); place--) {
      if (place < chosen) best[place] = best[place - 1];
    }
    if (place < chosen) best[place].expert = expert;
  }
}

inline void route_row(const HlExperts& experts, const float* scores, Choice* choices) {
  choose_best(scores, experts.scores.width, experts.chosen, choices);
  const float peak = scores[choices[0].expert];
  float total = 0;
  for (uint32_t i = 0; i < experts.chosen; i++) {
    choices[i].share = std::exp(scores[choices[i].expert] - peak);
    total += choices[i].share;
  }
  if (!experts.renormalise) {
    total = 0;
    for (uint32_t e = 0; e < experts.scores.width; e++) total += std::exp(scores[e] - peak);
  }
  for (uint32_t i = 0; i < experts.chosen; i++) choices[i].share /= total;
}

class Routing {
 public:
  Routing(Arena& arena, const HlExperts& experts, uint32_t rows) : experts_(experts), rows_(rows) {
    arena.carve(choices_, slots());
    arena.carve(slot_rows_, slots());
    arena.carve(next_slot_, experts.scores.width);
    arena.carve(groups_, experts.scores.width + slots() / kTaskRows);
  }

  uint32_t slots() const { return rows_ * experts_.chosen; }

  void route(const Step& step) {
    const Rows scores = step.rows(experts_.scores);
    for_each_row(step, rows_, [&](uint32_t row) {
      route_row(experts_, scores[row], choices_ + row * experts_.chosen);
    });
    sort_by_expert();
  }

  // These hold once it has routed. An expert with no rows is in no group.
  uint32_t groups() const { return group_count_; }
  Group group(uint32_t index) const { return groups_[index]; }
  const Choice* choices(uint32_t row) const { return choices_ + row * experts_.chosen; }
  uint32_t row_in(uint32_t slot) const { return slot_rows_[slot]; }

 private:
  void sort_by_expert() {
    uint32_t* const counts = next_slot_;
    std::fill_n(counts, experts_.scores.width, 0);
    for (uint32_t i = 0; i < slots(); i++) counts[choices_[i].expert]++;
    for (uint32_t expert = 0, slot = 0; expert < experts_.scores.width; expert++) {
      const uint32_t rows = std::exchange(next_slot_[expert], slot);
      if (rows > 0) add_groups(expert, slot, rows);
      slot += rows;
    }
    for (uint32_t i = 0; i < slots(); i++) {
      choices_[i].slot = next_slot_[choices_[i].expert]++;
      slot_rows_[choices_[i].slot] = i / experts_.chosen;
    }
  }

  // Of even sizes and whole tiles, since each group passes over all of the expert's weights.
  void add_groups(uint32_t expert, uint32_t first_slot, uint32_t rows) {
    const uint32_t size = round_up(ceil_div(rows, ceil_div(rows, kTaskRows)), kTileRows);
    for (uint32_t done = 0; done < rows; done += size) {
      groups_[group_count_++] = {expert, first_slot + done, lesser(size, rows - done)};
    }
  }

  const HlExperts& experts_;
  uint32_t rows_, group_count_ = 0;
  Choice* choices_;
  uint32_t *slot_rows_, *next_slot_;
  Group* groups_;
};

}  // namespace hl::cpu::HL_BUILD
