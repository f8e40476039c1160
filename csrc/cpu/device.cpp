// The CPU device: a process with no Python that runs the scheduler and the step program.
// Its one argument is a descriptor that holds an HlCpuLaunch and the operations.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "cpu/idler.h"
#include "cpu/instruction_sets.h"
#include "cpu/step.h"
#include "fabric/huge_pages.h"
#include "scheduler/scheduler.h"

namespace hl::cpu {

#define HL_DECLARE(name, lanes, usable) \
  namespace name {                      \
  extern const Kernels kKernels;        \
  }
HL_FOR_EACH_INSTRUCTION_SET(HL_DECLARE)
#define HL_ADDRESS(name, lanes, usable) &name::kKernels,
const Kernels* const kBuilds[] = {HL_FOR_EACH_INSTRUCTION_SET(HL_ADDRESS)};

namespace {

void* mapped(void* memory) {
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return memory;
}

uint64_t file_bytes(int fd) {
  struct stat file;
  if (fstat(fd, &file) != 0) throw std::system_error(errno, std::generic_category(), "fstat");
  return uint64_t(file.st_size);
}

void* map_file(int fd, int protection) {
  return mapped(map_aligned(fd, file_bytes(fd), protection));
}

// Sized for the largest batch, but only the pages that get used take up memory.
uint8_t* map_private(uint64_t bytes) {
  return static_cast<uint8_t*>(mapped(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)));
}

uint64_t now_ns() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return uint64_t(std::chrono::nanoseconds(now).count());
}

// Standard input is a pipe from the host. A thread watches it, so that the device follows a dead
// host even from the middle of a step.
void exit_with_host() {
  std::thread([] {
    char byte;
    while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR) {
    }
    _exit(0);
  }).detach();
}

template <class T>
T* map_shared(int fd) {
  return fd < 0 ? nullptr : static_cast<T*>(map_file(fd, PROT_READ | PROT_WRITE));
}

SchedulerMemory map_scheduler_memory(const HlCpuLaunch& launch) {
  SchedulerMemory memory{};
  memory.workspace = map_private(workspace_bytes(launch.scheduler));
  memory.control = map_shared<HlControl>(launch.control_fd);
  memory.status = map_shared<HlStatusRegion>(launch.status_fd);
  memory.directory = map_shared<HlDirectoryHead>(launch.directory_fd);
  memory.pulls = map_shared<HlPullPage>(launch.pulls_fd);
  memory.contents = map_shared<HlContentsLog>(launch.contents_fd);
  // Seats are sparse: a huge page behind each would be mostly empty.
  madvise(memory.workspace, workspace_bytes(launch.scheduler), MADV_NOHUGEPAGE);
  for (uint32_t i = 0; i < launch.scheduler.connections; i++) {
    memory.slots[i] = map_shared<void>(launch.slot_fds[i]);
  }
  return memory;
}

Step map_step(const HlCpuLaunch& launch, const State& state, ThreadPool& pool) {
  const ScratchBytes scratch = kBuilds[launch.instruction_set]->scratch_bytes(launch);
  uint8_t* const activations = map_private(launch.activation_bytes);
  madvise(activations, launch.activation_bytes, MADV_HUGEPAGE);
  const auto* const weights = static_cast<uint8_t*>(map_file(launch.weights_fd, PROT_READ));
  use_huge_pages(weights, file_bytes(launch.weights_fd));
  return {state,
          pool,
          launch.kv,
          weights,
          activations,
          map_shared<uint16_t>(launch.kv_fd),
          map_private(scratch.shared + launch.threads * scratch.per_thread),
          scratch};
}

uint32_t last_block(const Batch& batch) {
  return *std::max_element(batch.kv_block, batch.kv_block + batch.tokens);
}

void ring_doorbells(const HlCpuLaunch& launch, State& state) {
  for (uint32_t i = 0; i < launch.scheduler.connections; i++) {
    if (state.connections[i].has_news) eventfd_write(launch.slot_doorbell_fds[i], 1);
    state.connections[i].has_news = false;
  }
  if (state.pulls.has_news) eventfd_write(launch.mover_doorbell_fd, 1);
  state.pulls.has_news = false;
}

void serve(const HlCpuLaunch& launch) {
  const auto* const operations = reinterpret_cast<const HlOperation*>(&launch + 1);
  const Kernels& kernels = *kBuilds[launch.instruction_set];
  exit_with_host();
  ThreadPool pool(launch.threads);
  State state;
  const Step step = map_step(launch, state, pool);

  const uint64_t block_bytes = KvLayout(launch.kv).block_size * sizeof *step.kv;
  HugePageFront kv_pages(step.kv, launch.scheduler.blocks * block_bytes);

  SerialTeam team;
  start(team, state, launch.scheduler, map_scheduler_memory(launch), now_ns());
  Idler idler(launch, state);
  while (state.command != HL_STOP) {
    poll(team, state, now_ns());
    const bool has_work = plan(team, state, now_ns());
    ring_doorbells(launch, state);
    if (has_work) {
      kv_pages.cover((last_block(state.batch) + 1) * block_bytes);
      for (uint32_t i = 0; i < launch.operations; i++) kernels.run(step, operations[i]);
      commit(team, state, now_ns());
      idler.note_work();
    } else if (state.command != HL_STOP) {
      idler.wait();
    }
  }
  ring_doorbells(launch, state);
}

}  // namespace
}  // namespace hl::cpu

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("This is the CPU device of Hostless. `hostless serve` starts it.\n", stderr);
    return 2;
  }
  // These reach a whole process group. The host answers them, and lets requests finish first.
  signal(SIGINT, SIG_IGN);
  signal(SIGTERM, SIG_IGN);
  try {
    hl::cpu::serve(*static_cast<const HlCpuLaunch*>(hl::cpu::map_file(atoi(argv[1]), PROT_READ)));
  } catch (const std::exception& error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
