// simulate FIRST_SEED SEEDS [THREADS]
// simulate-on-gpu FIRST_SEED SEEDS CUBIN
//
// Prints each seed as it starts, so that the last one is known even after a crash, with the digest
// of its decisions once it has passed. Then prints how often each situation was reached.
#include <cinttypes>

#include "simulation/kv_simulation.h"
#include "simulation/overload.h"
#include "simulation/simulation.h"
#ifdef HL_ON_GPU
#include "simulation/gpu_device.h"
#endif

int main(int argc, char** argv) {
  using namespace hl::test;
  if (argc != 3 && argc != 4) {
    fputs("usage: simulate FIRST_SEED SEEDS [THREADS | CUBIN]\n", stderr);
    return 2;
  }
  const uint64_t first = std::stoull(argv[1]), seeds = std::stoull(argv[2]);
#ifdef HL_ON_GPU
  const Gpu gpu(argv[argc - 1]);
  const auto new_device = [&] { return std::make_unique<GpuDevice>(gpu); };
#else
  const auto new_device = [&] { return make_device(argc == 4 ? std::stoul(argv[3]) : 1); };
#endif
  uint32_t most_decodes = 0;
  for (uint64_t seed = first; seed < first + seeds; seed++) {
    printf("seed %" PRIu64, seed);
    fflush(stdout);
    if (seed >= kFirstOverloadedSeed) {
      printf(" %016" PRIx64 "\n", Overload(seed, new_device()).run());
      continue;
    }
    if (seed >= kFirstKvSeed) {
      printf(" %016" PRIx64 "\n", KvSimulation(seed, new_device).run());
      continue;
    }
    Simulation simulation(seed, new_device());
    printf(" %016" PRIx64 "\n", simulation.run());
    most_decodes = hl::greater(most_decodes, simulation.most_decodes());
  }
#define HL_PRINT(name) printf("reached " #name " %" PRIu64 "\n", reached.name);
  if (first >= kFirstKvSeed && first < kFirstOverloadedSeed) {
    HL_FOR_EACH_KV_SITUATION(HL_PRINT)
    return 0;
  }
  HL_FOR_EACH_SITUATION(HL_PRINT)
  printf("most decodes in a step %" PRIu32 "\n", most_decodes);
}
