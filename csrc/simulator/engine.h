// The real scheduler behind a real channel, with a profile's time in place of the model.
#pragma once

#include <deque>

#include "fabric/channel.h"
#include "scheduler/state.h"
#include "simulator/mover.h"

namespace hl::simulator {

class Engine final : public Node {
 public:
  Engine(World& world, const HlSchedulerConfig& config, const HlStepCosts& costs);

  void send(const void* record);
  void await(HlName name);
  void act() override;

 private:
  void rouse();
  void write_commands();
  void read_events();
  void announce_awaited();
  uint64_t step_ns() const;

  const HlSchedulerConfig config_;
  const HlStepCosts costs_;
  Zeroed<uint8_t> workspace_, slot_;
  HlControl control_{};
  SerialTeam team_;
  State state_;
  Channel channel_;
  Mover mover_;

  bool stepping_ = false;
  uint64_t draws_ = 0;
  std::deque<std::vector<uint8_t>> unsent_;  // the frontend's credits bound it
  std::vector<uint64_t> last_token_ns_;      // by handle; 0 before the first
  std::vector<HlName> awaited_;
};

}  // namespace hl::simulator
