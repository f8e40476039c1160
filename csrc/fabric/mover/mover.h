// The mover: serves a device's pulls from its sources. It has no thread and no clock, and one
// thread at a time may use it.
#pragma once

#include <map>

#include "fabric/mover/source.h"

namespace hl {

struct Activity {
  bool progressed = false;  // another step may have more to do at once
  bool reported = false;    // the device has news
  bool reading = false;     // transfers are pending, and may need steps to make progress
  // When a pull that follows its source next asks for a name.
  std::optional<uint64_t> pause_ns;
};

class Mover {
 public:
  // The page, the pool and the figures must outlive it. Its end reports nothing.
  Mover(HlPullPage* page, mover::Settings settings);
  Mover(HlPullPage* page, HlRegion pool, uint64_t block_bytes, HlMoverFigures* figures,
        uint64_t timeout_ns, uint64_t round_bytes = mover::kRoundBytes)
      : Mover(page, {pool, block_bytes, figures, timeout_ns, round_bytes}) {}
  Mover(const Mover&) = delete;

  const mover::Settings& settings() const { return settings_; }

  // It replaces any source of that id.
  void add_source(uint32_t node, const HlDirectoryLayout& layout, std::vector<Port> ports) {
    add_source(node, std::make_unique<mover::Source>(settings_, layout, std::move(ports)));
  }
  void add_source(uint32_t node, std::unique_ptr<mover::Source> source);

  // No read from it is pending afterwards, and the next step ends its pulls. The result holds any
  // endpoints that were idle, so that the caller chooses where to pay for destroying them.
  std::unique_ptr<mover::Source> remove_source(uint32_t node);

  // Polls them, and returns those whose connections still work.
  std::vector<uint32_t> sources();
  bool has_sources() const { return !sources_.empty(); }

  // Never blocks, and posts at most kRoundsPerPhase rounds of data for each source.
  Activity step(uint64_t now_ns);

  // Sleeps until the source that was last given reads may have answered, or for `longest`.
  void wait(std::chrono::microseconds longest);

 private:
  mover::Source* find(uint32_t node) const;
  void hear_device(mover::Job& job);
  void accept(mover::Job& job, uint64_t order);
  bool start_rounds(uint32_t node, mover::Source& source);
  bool report(mover::Job& job);

  const mover::Settings settings_;
  mover::Job jobs_[HL_MAX_PULLS];
  std::map<uint32_t, std::unique_ptr<mover::Source>> sources_;
  // Time as the rounds see it, which leaves out most of any long gap between steps.
  uint64_t clock_ns_ = 0, stepped_at_ns_ = 0;
};

}  // namespace hl
