// Two engines on the KV fabric with no faults, which a case steps by hand.
#pragma once

#include "rig.h"
#include "simulation/node.h"

namespace hl::test {

constexpr uint32_t kPullTimeoutSteps = 40;

inline NodeShape node_shape(uint32_t blocks, uint32_t most_reserved_blocks) {
  HlSchedulerConfig config = with_blocks(blocks);
  config.most_reserved_blocks = most_reserved_blocks;
  config.pull_timeout_ns = kPullTimeoutSteps * kMillisecond;
  return {config, 1, 10 * config.pull_timeout_ns, mover::kRoundBytes};
}

// A source, and a destination whose mover is connected to it. A step takes a millisecond.
struct PullRig {
  explicit PullRig(const NodeShape& shape = node_shape(64, 16))
      : source(1, shape, make_device(1), truth), to(2, shape, make_device(1), truth) {}

  void step() {
    now_ns += kMillisecond;
    for (Node* node : {&source, &to}) {
      if (node == stopped) continue;
      node->frontend.link.beat();
      node->frontend.send();
      node->engine->poll(now_ns);
      if (node->engine->plan(now_ns)) node->engine->run_and_commit(now_ns);
      if (node != deaf) node->frontend.receive();
      node->move_blocks(now_ns);
    }
  }

  // Returns how many steps it took.
  template <class Condition>
  uint32_t step_until(Condition met) {
    uint32_t steps = 0;
    for (; !met(); step()) CHECK(++steps < 5000);
    return steps;
  }

  uint32_t finish(const Job& job) {
    return step_until([&] { return job.reason != 0; });
  }

  Job run(Node& node, Job job) {
    node.submit(job);
    finish(job);
    CHECK_EQ(job.reason, HL_END_LENGTH);
    return job;
  }

  Job pulling(Job job, uint32_t follows = 0) const {
    job.source = {source.id, uint32_t(job.prompt.size() / HL_BLOCK_TOKENS) + follows};
    return job;
  }

  // The source computes the job, and the destination is left with its blocks' READs posted.
  void begin_copy(Job& job) {
    run(source, job);
    line.holds_blocks = true;
    to.submit(job = pulling(job));
    step_until([&] { return line.reading_blocks(); });
  }

  void cancel(Job& job) {
    to.frontend.cancel(job);
    finish(job);
    CHECK_EQ(job.reason, HL_END_CANCELLED);
  }

  void settle() {
    step_until([&] { return s.pulls.busy == 0; });
    check_all_free(source.s);
    check_all_free(s);
  }

  Truth truth;
  Node source, to;
  const State& s = to.s;
  Line& line = to.connect(source);
  const Node *stopped = nullptr, *deaf = nullptr;
  uint64_t now_ns = 0;
};

}  // namespace hl::test
