// simulate FIRST_SEED SEEDS [THREADS]
//
// Prints each seed as it starts, so that the last one is known even after a crash, with the digest
// of its decisions once it has passed. Then prints how often each situation was reached.
#include <cinttypes>

#include "simulation/simulation.h"

int main(int argc, char** argv) {
  using namespace hl::test;
  if (argc != 3 && argc != 4) {
    fputs("usage: simulate FIRST_SEED SEEDS [THREADS]\n", stderr);
    return 2;
  }
  const uint64_t first = std::stoull(argv[1]), seeds = std::stoull(argv[2]);
  const auto threads = uint32_t(argc == 4 ? std::stoul(argv[3]) : 1);
  for (uint64_t seed = first; seed < first + seeds; seed++) {
    printf("seed %" PRIu64, seed);
    fflush(stdout);
    printf(" %016" PRIx64 "\n", Simulation(seed, make_device(threads)).run());
  }
#define HL_PRINT(name) printf("reached " #name " %" PRIu64 "\n", reached.name);
  HL_FOR_EACH_SITUATION(HL_PRINT)
}
