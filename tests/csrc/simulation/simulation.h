// One seed's run: clients, frontends, rogues and faults around an engine, on a virtual clock.
#pragma once

#include <list>

#include "simulation/frontend.h"
#include "simulation/scenario.h"

namespace hl::test {

// From here on, seeds have more requests at once than a warp has threads, and take far longer.
constexpr uint64_t kFirstCrowdedSeed = 1000000;

class Simulation {
 public:
  Simulation(uint64_t seed, std::unique_ptr<Device> device);

  // Returns the digest of the device's decisions. A failed check ends the process.
  uint64_t run();

  uint32_t most_decodes() const { return most_decodes_; }

 private:
  struct Peer {
    Peer(Engine& engine, Lease lease, uint32_t part_words)
        : frontend(engine, std::move(lease), part_words) {}

    Frontend frontend;
    uint32_t deaf_turns = 0;    // it reads no events, but its heartbeat goes on
    uint32_t silent_turns = 0;  // it does nothing at all
    uint32_t late_turns = 0;    // it writes no masks
    bool was_silent = false;
  };

  // Faults and arrivals happen only while the run is stormy. Then everything has to end.
  bool strikes(uint32_t one_in) { return stormy_ && random_.one_in(one_in); }

  void step();
  void poll();
  void let_others_act();
  void connect();
  void hand_out_jobs();
  void inject_faults(Peer& peer);
  bool act(Peer& peer);
  bool act(Link& rogue);
  void take_back_jobs(const Peer& peer);
  bool all_ended() const;

  Random random_;
  const bool crowded_;
  Engine engine_;
  const uint32_t most_open_jobs_;
  uint32_t most_decodes_ = 0;
  bool planned_ahead_ = false;
  uint64_t now_ns_ = 0;
  bool stormy_ = true;
  const uint32_t arrival_odds_, fault_odds_;
  std::deque<Job> jobs_;
  std::deque<Job*> unassigned_;
  std::list<Peer> peers_;
  std::list<Link> rogues_;
};

}  // namespace hl::test
