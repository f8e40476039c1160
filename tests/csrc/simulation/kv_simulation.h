// One seed's run of several engines that pull from each other, on a virtual clock.
#pragma once

#include <functional>

#include "simulation/node.h"

namespace hl::test {

// From here on, seeds have several engines.
constexpr uint64_t kFirstKvSeed = 2000000;

class KvSimulation {
 public:
  using NewDevice = std::function<std::unique_ptr<Device>()>;

  KvSimulation(uint64_t seed, NewDevice new_device);

  ~KvSimulation();

  // Returns the digest of the devices' decisions. A failed check ends the process.
  uint64_t run();

 private:
  struct Member : Node {
    using Node::Node;

    bool in_step = false;  // a batch is planned, and its model has not run yet
    uint32_t deaf_turns = 0;
  };

  struct Sent {
    Job job;
    uint32_t node;  // that it was last sent to
  };

  // Faults and arrivals happen only while the run is stormy. Then everything has to end.
  bool strikes(uint32_t one_in) { return stormy_ && random_.one_in(one_in); }
  Member& anyone() { return *members_[random_.below(members_.size())]; }

  std::unique_ptr<Member> start_member();
  template <class Condition>
  void step_until(Condition met);
  void step();
  void hand_out_job();
  const Sent* draw_earlier(const Member& to);
  const Member* find(uint32_t id) const;
  void send(Sent& sent, Member& to);
  HlKvSource draw_source(const Job& job, uint32_t holder);
  void play_frontend(Member& member);
  void play_host(Member& member);
  void play_device(Member& member);
  bool is_copying(const Member& member) const;
  void crash(std::unique_ptr<Member>& member);
  void tally(const Member& member);

  Random random_;
  const NewDevice new_device_;
  const NodeShape shape_;
  const uint32_t arrival_odds_, fault_odds_, slowness_;
  Truth truth_;
  std::deque<Sent> sent_;
  std::vector<std::unique_ptr<Member>> members_;
  uint32_t last_id_ = 0;
  uint64_t now_ns_ = 0, decisions_ = 0;
  bool stormy_ = true;
};

}  // namespace hl::test
