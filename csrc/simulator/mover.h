// Plays an engine's mover on the real pull page. Pulls take turns at the link, a round at a time.
#pragma once

#include <functional>
#include <utility>

#include "fabric/mover/job.h"
#include "simulator/node.h"

namespace hl::simulator {

class Mover final : public Actor {
 public:
  Mover(World& world, uint32_t node, HlMoverFigures& figures, std::function<void()> on_report);

  HlPullPage* page() const { return page_.get(); }
  bool busy() const { return active_ > 0; }

  // The device has posted or withdrawn a pull.
  void hear_device();

  void act() override;

 private:
  uint32_t held(const mover::Job& job, uint32_t most) const;
  bool start_round(mover::Job& job);
  void report(mover::Job& job);

  World& world_;
  const uint32_t node_;
  HlMoverFigures& figures_;
  const std::function<void()> on_report_;
  Zeroed<HlPullPage> page_;
  mover::Job jobs_[HL_MAX_PULLS];
  uint32_t active_ = 0, turn_ = 0;
  mover::Job* copying_ = nullptr;
  uint64_t copying_since_ns_ = 0;
};

}  // namespace hl::simulator
