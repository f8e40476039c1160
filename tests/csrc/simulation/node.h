// An engine on the KV fabric, with the real mover, and one frontend that has no faults.
#pragma once

#include "fabric/mover/mover.h"
#include "simulation/frontend.h"
#include "simulation/line.h"
#include "simulation/scenario.h"

namespace hl::test {

class Node {
 public:
  Node(uint32_t node_id, const NodeShape& shape, std::unique_ptr<Device> device, Truth& truth)
      : id(node_id),
        engine(std::make_shared<Engine>(shape.config, std::move(device), &truth, shape.kv_words)),
        frontend(*engine, *engine->lease(), largest_part(shape.config.slot)),
        truth_(truth),
        mover_(engine->memory().pulls, engine->pool(), engine->block_bytes(),
               &engine->memory().directory->mover, shape.mover_timeout_ns, shape.round_bytes) {}

  const uint32_t id;
  const std::shared_ptr<Engine> engine;
  const State& s = engine->state();
  Frontend frontend;
  std::map<uint32_t, Line> lines;  // by source
  bool frozen = false;             // its host, and so its mover; its device and its NIC go on

  void submit(Job& job) {
    truth_.learn(job, engine->config.vocab_size);
    frontend.submit(job);
  }

  bool holds(const Job& job) const {
    if (job.prompt.size() < HL_BLOCK_TOKENS) return false;
    HlName first;
    hl_name_blocks(kNameKey, job.tenant, job.prompt.data(), 1, &first);
    return s.pool.find(first) != kNone;
  }

  Line& connect(const Node& source, uint32_t ports = 1, bool with_flushers = false) {
    forget(source.id);
    const uint64_t seed = fold(fold(id, source.id), dials_++);
    Line& line = lines.try_emplace(source.id, source.engine, *engine, seed).first->second;
    std::vector<Port> opened;
    while (opened.size() < ports) opened.push_back(line.open_port(with_flushers));
    mover_.add_source(source.id, source.engine->layout(), std::move(opened));
    return line;
  }

  bool connected(uint32_t source) const { return lines.count(source) && lines.at(source).open(); }

  void forget(uint32_t source) {
    mover_.remove_source(source);
    lines.erase(source);
  }

  void move_blocks(uint64_t now_ns) {
    for (auto& [source, line] : lines) line.take_turn();
    if (!frozen) mover_.step(now_ns);
  }

  const HlMoverFigures& figures() const { return engine->memory().directory->mover; }

 private:
  Truth& truth_;
  uint32_t dials_ = 0;
  Mover mover_;  // after the lines, so that its endpoints end first
};

}  // namespace hl::test
