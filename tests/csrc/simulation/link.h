// The real channel to one of an engine's slots, over a faulty endpoint.
#pragma once

#include "fabric/courier.h"
#include "simulation/engine.h"
#include "simulation/faulty_endpoint.h"

namespace hl::test {

struct Link {
  Link(Engine& to, Lease granted)
      : engine(to),
        lease(std::move(granted)),
        endpoint(
            *new FaultyEndpoint(lease.regions, lease.epoch, mask_offset(engine.config.slot, 1))),
        channel(std::unique_ptr<HlEndpoint>(&endpoint), engine.config.slot, lease.epoch) {}

  ~Link() { engine.give_back(lease); }

  bool stage(const Record& record) {
    const int staged = courier ? courier->stage(record.data()) : channel.stage(record.data());
    CHECK(staged >= 0);
    return staged;
  }

  void flush() { CHECK_EQ(courier ? courier->flush() : channel.flush(), 0); }
  void write_mask(const HlMask& mask) {
    CHECK_EQ(courier ? courier->write_mask(mask) : channel.write_mask(mask), 0);
  }
  void beat() { CHECK_EQ(channel.beat(), 0); }

  HlReceived receive() {
    HlReceived received;
    CHECK_EQ(courier ? courier->receive(received) : channel.receive(received), 0);
    state = received.slot_state;
    return received;
  }

  bool closed() const { return state > HL_SLOT_OPEN; }

  Engine& engine;
  const Lease lease;
  FaultyEndpoint& endpoint;
  Channel channel;
  std::unique_ptr<Courier> courier;  // if a case starts one
  uint32_t state = HL_SLOT_UNSEEN;
};

}  // namespace hl::test
