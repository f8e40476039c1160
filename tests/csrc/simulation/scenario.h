// What a seed decides: an engine's configuration, its clients' jobs, and a rogue's nonsense.
#pragma once

#include "scheduler/state.h"
#include "simulation/job.h"
#include "simulation/random.h"

namespace hl::test {

constexpr uint64_t kMillisecond = 1000000;

HlSchedulerConfig draw_config(Random& random);
HlSchedulerConfig draw_crowded_config(Random& random);

struct NodeShape {
  HlSchedulerConfig config;
  uint32_t kv_words;  // of each token
  uint64_t mover_timeout_ns, round_bytes;
};

NodeShape draw_node_shape(Random& random);

// The most payload words in a record that the command ring can take beside its cancels.
uint32_t largest_part(const HlSlotShape& shape);

// It may share a prefix with `earlier`, or be its next turn.
Job draw_job(Random& random, const HlSchedulerConfig& config, const Job* earlier);

// Mostly long prompts and short answers, so that blocks are pulled and evicted all the time.
Job draw_kv_job(Random& random, const HlSchedulerConfig& config, const Job* earlier);

// Records with sound framing and anything inside, under a tenant that no job has.
std::vector<Record> draw_nonsense(Random& random, const HlSchedulerConfig& config);

}  // namespace hl::test
