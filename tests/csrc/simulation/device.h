// The real scheduler behind one face, whichever team runs it.
#pragma once

#include <memory>

#include "scheduler/scheduler.h"

namespace hl::test {

struct Device {
  virtual ~Device() = default;

  virtual void start(const HlSchedulerConfig&, const SchedulerMemory&, uint64_t now_ns) = 0;
  virtual void poll(uint64_t now_ns) = 0;
  virtual bool plan(uint64_t now_ns) = 0;
  virtual void commit(uint64_t now_ns) = 0;

  // Valid between calls.
  virtual const State& state() const = 0;
};

// One member is the CPU device's SerialTeam; more are threads.
std::unique_ptr<Device> make_device(uint32_t members);

}  // namespace hl::test
