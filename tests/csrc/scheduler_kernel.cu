// Instantiates the whole scheduler for a GPU, for NVRTC to compile.
#include "cuda/block_team.h"
#include "scheduler/scheduler.h"

extern "C" __global__ void __launch_bounds__(hl::BlockTeam::kThreads)
    schedule(hl::State* state, const HlSchedulerConfig* config, const hl::SchedulerMemory* memory,
             const uint64_t* now_ns) {
  __shared__ uint32_t shared[hl::BlockTeam::kWarps];
  hl::BlockTeam team(shared);
  hl::start(team, *state, *config, *memory, *now_ns);
  while (state->command != HL_STOP) {
    hl::poll(team, *state, *now_ns);
    if (hl::plan(team, *state, *now_ns)) hl::commit(team, *state, *now_ns);
  }
}
