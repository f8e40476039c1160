// Sizes prompt chunks from measured step times, so that a long prompt never freezes other streams.
#pragma once

#include "scheduler/config.h"

namespace hl {

// A token's work is `attention_parity` plus its position, and time is taken to be linear in work.
struct StepPacer {
  // With no stream to keep waiting, a step need only stay short enough for cancels and arrivals.
  static constexpr uint64_t kUndisturbedStretch = 4;
  static constexpr uint64_t kLongestMeasuredNs = uint64_t(1) << 40;

  uint64_t picoseconds_per_work;  // 0 until a step has been measured
  uint64_t planned_work, planned_at_ns;

  HL_FN static uint64_t work(const HlSchedulerConfig& config, uint32_t first, uint32_t count) {
    return count * (uint64_t(config.attention_parity) + first + count / 2);
  }

  // The most tokens from position `first` on that fit in `budget`, or slightly fewer.
  HL_FN static uint32_t tokens_within(const HlSchedulerConfig& config, uint32_t first,
                                      uint64_t budget) {
    const uint64_t each = uint64_t(config.attention_parity) + first;
    const uint64_t at_most = lesser<uint64_t>(budget / each, config.token_budget);
    return uint32_t(lesser(at_most, budget / (each + at_most / 2)));
  }

  // Prompts get what decodes leave of the target, and never less than decodes take.
  HL_FN uint64_t prefill_budget(const HlSchedulerConfig& config, uint64_t decode_work) const {
    if (picoseconds_per_work == 0) return 0;
    const uint64_t target_ns = config.step_target_ns * (decode_work ? 1 : kUndisturbedStretch);
    return greater(target_ns * 1000 / picoseconds_per_work, 2 * decode_work) - decode_work;
  }

  // `tokens` leaves drafts out.
  HL_FN void measure(const HlSchedulerConfig& config, uint32_t tokens, uint64_t now_ns) {
    // A small step is bound by reading the weights, which says little about a chunk.
    if (tokens < config.min_chunk && picoseconds_per_work != 0) return;
    const uint64_t elapsed_ns = lesser(now_ns - planned_at_ns, kLongestMeasuredNs);
    const uint64_t measured = greater<uint64_t>(elapsed_ns * 1000 / planned_work, 1);
    // A slow step counts in full at once; a fast one only raises the chunk by degrees.
    picoseconds_per_work = greater(measured, (picoseconds_per_work + measured) / 2);
  }
};

}  // namespace hl
