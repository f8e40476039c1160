// The mover's side of one pull: which of its blocks have landed, and which are to be read next.
#pragma once

#include <algorithm>

#include "ring/kv_words.h"

namespace hl::mover {

// Blocks before `landed` are valid, those up to `next` are in rounds, and those up to `goal` wait.
struct Job {
  static constexpr uint64_t kShortestPauseNs = 100'000, kLongestPauseNs = 2'000'000;

  HlPull* pull = nullptr;
  uint64_t order = 0;  // the last odd one that was seen
  bool active = false;
  uint32_t node = 0;
  bool follows = false;
  uint32_t landed = 0, next = 0, goal = 0;
  uint32_t reported = 0;
  uint32_t rounds = 0;  // in flight, wanted or not

  // The source lacked the block at `next`. The job asks again after a pause, with one round, and
  // only once its other rounds are over: they may still write to the same blocks.
  bool waiting = false;
  uint64_t pause_ns = 0, ask_at_ns = 0;

  bool wants_round(uint64_t now_ns) const {
    return active && next < goal && (!waiting || (rounds == 0 && now_ns >= ask_at_ns));
  }

  bool is_over() const { return rounds == 0 && landed == goal; }

  void stop_at(uint32_t index) { next = goal = index; }

  void miss(uint32_t index, uint64_t now_ns) {
    if (!follows) return stop_at(index);
    next = index;
    waiting = true;
    pause_ns = std::clamp(2 * pause_ns, kShortestPauseNs, kLongestPauseNs);
    ask_at_ns = now_ns + pause_ns;
  }
};

}  // namespace hl::mover
