// The scheduler, as a device's loop sees it:
//
//   start; loop { poll; if (plan) { run the batch; commit } }
//
// `poll` and `publish` may also be called while the batch runs. So a GPU, for which publishing is
// slow, calls `take_results` and `prepare_batch`, launches the batch and only then publishes.
//
// The source is freestanding, so that the C++ compiler and NVRTC both take it: no floats, no
// allocation, no library, and time is passed in.
#pragma once

#include "scheduler/intake.h"
#include "scheduler/planning.h"
#include "scheduler/results.h"

namespace hl {

// Where things lie in the device's address space.
struct SchedulerMemory {
  void* workspace;  // zeroed, and of workspace_bytes
  HlControl* control;
  HlStatusRegion* status;
  void* slots[HL_MAX_CONNECTIONS];
  void* device_slots[HL_MAX_CONNECTIONS];  // zeroed; null unless a NIC can reach the GPU's memory
  // These are zeroed, and each may be null.
  HlDirectoryHead* directory;  // the region, as directory_layout(blocks, blocks) has it
  HlPullPage* pulls;
  HlContentsLog* contents;
};

HL_FN uint64_t workspace_bytes(const HlSchedulerConfig& config) {
  State state{};
  state.config = config;
  Arena arena(nullptr);
  state.carve(arena);
  return arena.used();
}

template <class Team>
HL_FN void publish_load(Team& team, State& s) {
  const Seats& seats = s.seats;
  const uint32_t seated_tokens = sum(team, seats.count, [&](uint32_t i) {
    const uint32_t seat = seats.by_age[i];
    const uint32_t covered = greater(seats.resident(seat) ? seats.computed[seat] : 0,
                                     seats.awaited_blocks[seat] * HL_BLOCK_TOKENS);
    const uint32_t left = seats.length[seat] - covered;
    return left > 1 ? left : 0;  // one token left is a decode
  });
  team.once([&] {
    s.load.queued_tokens = s.inbox.waiting_tokens + seated_tokens;
    s.load.picoseconds_per_work = s.pacer.picoseconds_per_work;
    s.load.reserved_blocks = s.pulls.reserved_blocks;
    store_page(s.directory_head->load, s.load);
  });
}

// The status page goes first, so that it is never behind the events that a frontend has seen.
template <class Team>
HL_FN void publish(Team& team, State& s) {
  const uint32_t running = count_resident(team, s);
  const uint32_t connections = s.config.connections;
  const uint32_t live =
      sum(team, connections, [&](uint32_t i) { return s.connections[i].live_requests; });
  const uint32_t open =
      sum(team, connections, [&](uint32_t i) { return uint32_t(s.connections[i].open()); });
  team.once([&] {
    HlStatus& status = s.status;
    status.heartbeat++;
    status.draining = s.command != HL_RUN;
    status.running = running;
    status.waiting = live - running;
    status.total_blocks = s.config.blocks;
    status.free_blocks = s.pool.available();
    status.cached_blocks = s.pool.named_count;
    status.connections = open;
    status.block_log_head = s.pool.log.head;
    store_page(s.status_region->status, status);
  });
  if (s.directory_head) publish_load(team, s);
  team.for_each(connections, [&](uint32_t i) {
    s.connections[i].publish();
    s.connections[i].report(s.control->report[i], s.command != HL_RUN);
  });
}

template <class Team>
HL_FN void start(Team& team, State& s, const HlSchedulerConfig& config,
                 const SchedulerMemory& memory, uint64_t now_ns) {
  team.once([&] {
    s = State{};
    s.config = config;
    s.control = memory.control;
    s.status_region = memory.status;
    s.directory_head = memory.directory;
    s.pool.log = {memory.status->block_log, memory.contents, 0};
    if (memory.directory) {
      s.pool.directory.attach(memory.directory, directory_layout(config.blocks, config.blocks));
    }
    if (config.prefix_caching && config.most_reserved_blocks) s.pulls.page = memory.pulls;
    s.polled_at_ns = now_ns;
    Arena arena(memory.workspace);
    s.carve(arena);
  });
  team.for_each(config.connections, [&](uint32_t i) {
    s.connections[i].host_memory = memory.slots[i];
    s.connections[i].device_memory = memory.device_slots[i];
    s.connections[i].take_lease(0, false, config.slot);
  });
  team.for_each(config.seats, [&](uint32_t i) { s.seats.vacant[i] = config.seats - 1 - i; });
  s.pool.reset(team);
  s.inbox.reset(team, config);
  publish(team, s);
}

// Fills `s.batch`, and returns whether there is anything to run.
template <class Team>
HL_FN bool prepare_batch(Team& team, State& s, uint64_t now_ns) {
  plan_batch(team, s);
  team.once([&] { s.pacer.planned_at_ns = now_ns; });
  return s.batch.tokens > 0;
}

template <class Team>
HL_FN void take_results(Team& team, State& s, uint64_t now_ns) {
  team.once([&] {
    s.pacer.measure(s.config, s.batch.tokens - s.batch.drafted_tokens(), now_ns);
    s.load.step_ns = now_ns - s.pacer.planned_at_ns;
  });
  apply_results(team, s);
}

template <class Team>
HL_FN bool plan(Team& team, State& s, uint64_t now_ns) {
  const bool has_work = prepare_batch(team, s, now_ns);
  publish(team, s);
  return has_work;
}

template <class Team>
HL_FN void commit(Team& team, State& s, uint64_t now_ns) {
  take_results(team, s, now_ns);
  publish(team, s);
}

}  // namespace hl
