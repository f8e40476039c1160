// One engine: its memory, the host's part, and a device that is checked after every call.
#pragma once

#include <atomic>
#include <optional>
#include <set>

#include "check.h"
#include "fabric/channel.h"
#include "fabric/shm_endpoint.h"
#include "simulation/device.h"
#include "simulation/draft_checks.h"
#include "simulation/fake_model.h"
#include "simulation/invariants.h"
#include "simulation/kv_audit.h"
#include "simulation/situations.h"

namespace hl::test {

struct Lease {
  uint32_t slot;
  uint64_t epoch;
  std::vector<HlRegion> regions;
};

class Engine {
 public:
  // With a `truth` it is on the KV fabric, and may be sent only jobs that the truth has learned.
  Engine(const HlSchedulerConfig& settings, std::unique_ptr<Device> device,
         const Truth* truth = nullptr, uint32_t kv_words = 1)
      : config(settings),
        device_(std::move(device)),
        memory_(allocate_memory(truth != nullptr)),
        model_(config.blocks, kv_words),
        observer_(std::make_unique<MemoryEndpoint>(regions(memory_.slots[0])), config.slot, 0) {
    if (truth) audit_.emplace(*truth, memory_, pool(), config.blocks);
    device_->start(config, memory_, 0);
  }

  const HlSchedulerConfig config;

  std::optional<Lease> lease() {
    for (uint32_t slot = 0; slot < config.connections; slot++) {
      uint64_t& lease = control_.lease[slot];
      if (lease % 2 || load_counter(&control_.lease_taken[slot]) != lease) continue;
      reached.slot_reused += lease > 0;
      // Two leases in three are in device memory, which the host never touches.
      const bool in_device_memory = last_epoch_ % 3 != 0;
      if (!in_device_memory) memset(memory_.slots[slot], 0, sizeof(HlSlotHeader));
      store_counter(&control_.in_device_memory[slot], in_device_memory);
      store_counter(&lease, last_epoch_ += 2);
      return Lease{slot, lease,
                   regions((in_device_memory ? memory_.device_slots : memory_.slots)[slot])};
    }
    return std::nullopt;
  }

  void give_back(const Lease& lease) {
    store_counter(&control_.lease[lease.slot], lease.epoch + 1);
  }

  void drain() { store_counter(&control_.command, HL_DRAIN); }
  bool draining() const { return load_counter(&control_.command) == HL_DRAIN; }

  uint64_t report(const Lease& lease) const { return load_counter(&control_.report[lease.slot]); }

  void poll(uint64_t now_ns) {
    device_->poll(now_ns);
    clock_ns_.store(now_ns, std::memory_order_relaxed);
    check_ownership(state());
  }

  // The time of the last poll. Unlike `state`, a frontend on another thread may read it.
  uint64_t clock_ns() const { return clock_ns_.load(std::memory_order_relaxed); }

  bool plan(uint64_t now_ns) { return check_plan(device_->plan(now_ns)); }

  void run_and_commit(uint64_t now_ns) {
    run_model();
    device_->commit(now_ns);
    check_ownership(state());
    observe();
  }

  bool run_and_plan(uint64_t now_ns) {
    run_model();
    return check_plan(device_->commit_and_plan(now_ns));
  }

  const State& state() const { return device_->state(); }

  const SchedulerMemory& memory() const { return memory_; }
  HlRegion pool() { return model_.pool(); }
  uint64_t block_bytes() { return pool().bytes / config.blocks; }
  HlDirectoryLayout layout() const { return directory_layout(config.blocks, config.blocks); }

  // What another node's mover may read.
  std::vector<HlRegion> holdings() {
    return {{reinterpret_cast<uint8_t*>(memory_.directory), layout().bytes, false},
            {reinterpret_cast<uint8_t*>(memory_.status), sizeof(HlStatusRegion), false},
            {pool().base, pool().bytes, false}};
  }

  // A digest of every batch, status page, load page and block log entry so far.
  uint64_t decisions() const { return decisions_; }

 private:
  SchedulerMemory allocate_memory(bool on_kv_fabric) {
    SchedulerMemory memory{};
    memory.workspace = device_->allocate(workspace_bytes(config));
    memory.control = static_cast<HlControl*>(device_->allocate(sizeof(HlControl)));
    memory.status = static_cast<HlStatusRegion*>(device_->allocate(sizeof(HlStatusRegion)));
    for (uint32_t i = 0; i < config.connections; i++) {
      memory.slots[i] = device_->allocate(slot_bytes(config.slot));
      memory.device_slots[i] = device_->allocate(slot_bytes(config.slot));
    }
    if (!on_kv_fabric) return memory;
    memory.directory = static_cast<HlDirectoryHead*>(device_->allocate(layout().bytes));
    memory.pulls = static_cast<HlPullPage*>(device_->allocate(sizeof(HlPullPage)));
    memory.contents = static_cast<HlContentsLog*>(device_->allocate(sizeof(HlContentsLog)));
    return memory;
  }

  std::vector<HlRegion> regions(void* slot) {
    return {{static_cast<uint8_t*>(slot), slot_bytes(config.slot), true},
            {reinterpret_cast<uint8_t*>(memory_.status), sizeof(HlStatusRegion), false}};
  }

  void run_model() {
    model_.run(state());
    count_verdicts(state());
  }

  bool check_plan(bool has_work) {
    check_ownership(state());
    check_batch(state());
    check_drafts(state());
    observe();
    const Batch& batch = state().batch;
    for (uint32_t i = 0; i < batch.sequences; i++) note(batch.seat[i]);
    for (uint32_t i = 0; i < batch.tokens; i++) note(fold(batch.kv_block[i], batch.position[i]));
    return has_work;
  }

  void note(uint64_t value) { decisions_ = fold(decisions_, value); }

  // The status page and the block log, read as a frontend does, must mirror the pool.
  void observe() {
    const BlockPool& pool = state().pool;
    HlStatus status;
    CHECK_EQ(observer_.read_status(status), 1);
    note(status.checksum);
    for (; log_tail_ < status.block_log_head; log_tail_++) follow_log();
    CHECK_EQ(status.free_blocks, pool.available());
    CHECK_EQ(status.cached_blocks, logged_.size());
    for (const auto& [low, high] : logged_) CHECK(pool.find({low, high}) != kNone);
    if (!audit_) return;
    audit_->check(state());
    note(memory_.directory->load.checksum);
  }

  void follow_log() {
    const HlBlockLogEntry entry = memory_.status->block_log[log_tail_ % HL_BLOCK_LOG_ENTRIES];
    CHECK_EQ(entry.checksum, block_log_checksum(log_tail_, entry.change, entry.name));
    note(entry.checksum);
    const std::pair name{entry.name.low, entry.name.high};
    CHECK(entry.change == HL_BLOCK_STORED ? logged_.insert(name).second : logged_.erase(name) == 1);
    if (audit_ && entry.change == HL_BLOCK_STORED) audit_->check_contents(log_tail_, entry.name);
    reached.evicted += entry.change == HL_BLOCK_REMOVED;
  }

  std::unique_ptr<Device> device_;
  const SchedulerMemory memory_;
  HlControl& control_ = *memory_.control;
  uint64_t last_epoch_ = 1;
  std::atomic<uint64_t> clock_ns_{0};
  FakeModel model_;
  std::optional<KvAudit> audit_;

  Channel observer_;
  uint64_t log_tail_ = 0, decisions_ = 0;
  std::set<std::pair<uint64_t, uint64_t>> logged_;
};

}  // namespace hl::test
