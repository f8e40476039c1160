// One seed's run of an engine that is asked for more than it can do, from start to end.
//
// One tenant floods it with short, urgent requests under many salts. Another comes late, with the
// worst priority. Stragglers, which the flood would pass for ever, have to end while it goes on.
#pragma once

#include "simulation/frontend.h"
#include "simulation/scenario.h"

namespace hl::test {

constexpr uint64_t kFirstOverloadedSeed = 3000000;

class Overload {
 public:
  Overload(uint64_t seed, std::unique_ptr<Device> device);

  // Returns the digest of the device's decisions. A failed check ends the process.
  uint64_t run();

 private:
  struct Tenant {
    Tenant(Engine& engine, uint32_t id) : frontend(engine, *engine.lease()), account(id) {}

    Frontend frontend;
    const uint32_t account;
    uint32_t open_jobs = 0;  // that it keeps up
    uint64_t service = 0;    // tokens of its requests in all steps
  };

  Job& submit(Tenant& tenant, uint32_t prompt_tokens, uint32_t max_tokens, int32_t priority);
  void keep_up_the_load();
  void step();
  void check_shares();
  void check_stragglers();

  Random random_;
  Engine engine_;
  Tenant flood_, latecomer_;
  std::deque<Job> jobs_;
  uint64_t now_ns_ = 0;
};

}  // namespace hl::test
