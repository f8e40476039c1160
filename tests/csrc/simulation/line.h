// The fabric between one mover and one source, as unkind as fabric/endpoint.h allows: READs are
// served late, in any order and in pieces, between which the source goes on with its steps.
#pragma once

#include <list>

#include "fabric/mover/link.h"
#include "simulation/engine.h"

namespace hl::test {

class Line {
 public:
  // It keeps the source's memory after a crash, as a mapping does.
  Line(std::shared_ptr<Engine> source, Engine& destination, uint64_t seed)
      : source_(std::move(source)), destination_(destination), random_(seed) {}

  uint32_t slowness = 0;      // one turn in so many serves anything; 0: all is served when posted
  bool hung = false;          // nothing is served, and nothing fails
  bool holds_blocks = false;  // only the directory is served

  // The endpoints must not outlive the line. With a flusher, blocks stay on the bus after their
  // READs complete, until a READ through the flusher pushes them into the pool.
  Port open_port(bool with_flusher);

  void take_turn();
  void cut();

  bool open() const { return !endpoints_.empty(); }
  bool reading_blocks() const;

 private:
  class Endpoint;

  const std::shared_ptr<Engine> source_;
  Engine& destination_;
  Random random_;
  std::list<Endpoint*> endpoints_;
};

}  // namespace hl::test
