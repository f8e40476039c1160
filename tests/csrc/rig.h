// An engine with two frontends and no faults, which a case steps by hand.
#pragma once

#include <numeric>

#include "simulation/frontend.h"
#include "simulation/scenario.h"

namespace hl::test {

inline HlSchedulerConfig roomy_config() {
  HlSchedulerConfig config{};
  config.name_key = kNameKey;
  config.slot = {16384, 2048, 4, 16, 4, 6252};
  config.heartbeat_timeout_ns = 1000 * kMillisecond;
  config.unreadable_timeout_ns = 200 * kMillisecond;
  config.mask_patience_ns = 200 * kMillisecond;
  config.step_target_ns = 100 * kMillisecond;
  config.priority_patience_ns = 1000 * kMillisecond;
  config.connections = 2;
  config.seats = config.logit_budget = 4;
  config.token_budget = 512;
  config.min_chunk = 16;
  config.attention_parity = 1000;
  config.max_length = 3000;
  config.vocab_size = 50000;
  config.blocks = 256;
  config.prefix_caching = 1;
  return config;
}

inline HlSchedulerConfig with_blocks(uint32_t blocks) {
  HlSchedulerConfig config = roomy_config();
  config.blocks = blocks;
  return config;
}

// Its prompt counts up from `first`.
inline Job counting(uint32_t first, uint32_t prompt_tokens, uint32_t max_tokens = 1) {
  Job job;
  job.prompt.resize(prompt_tokens);
  std::iota(job.prompt.begin(), job.prompt.end(), first);
  job.max_tokens = max_tokens;
  return job;
}

struct Rig {
  explicit Rig(const HlSchedulerConfig& config = roomy_config())
      : engine(config, make_device(1)), a(engine, *engine.lease()), b(engine, *engine.lease()) {
    step();
  }

  void step() {
    for (Frontend* frontend : {&a, &b}) {
      if (frontend != silent) frontend->link.beat();
      frontend->send();
    }
    engine.poll(now_ns);
    a.link.endpoint.device_polled();
    const bool has_work = engine.plan(now_ns);
    now_ns += has_work ? s.pacer.planned_work * ns_per_work : kMillisecond;
    if (has_work) engine.run_and_commit(now_ns);
    for (Frontend* frontend : {&a, &b}) {
      if (frontend != deaf) frontend->receive();
    }
  }

  template <class Condition>
  void step_until(Condition met) {
    for (int steps = 0; !met(); steps++) {
      CHECK(steps < 5000);
      step();
    }
  }

  void finish(const Job& job) {
    step_until([&] { return job.reason != 0; });
  }

  Job run(Job job) {
    b.submit(job);
    finish(job);
    return job;
  }

  bool cached(const Job& job, uint32_t block) const {
    return s.pool.find(block_names(job).at(block)) != kNone;
  }

  Engine engine;
  const State& s = engine.state();
  Frontend a, b;
  const Frontend *deaf = nullptr, *silent = nullptr;
  uint64_t now_ns = 0, ns_per_work = 10;
};

}  // namespace hl::test
