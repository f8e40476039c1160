// A mover between a device and sources that the test plays, over wires that it controls.
#pragma once

#include <cstring>
#include <deque>

#include "check.h"
#include "fabric/mover/mover.h"
#include "fabric/shm_endpoint.h"
#include "scheduler/directory.h"

namespace hl::test::moving {

constexpr uint32_t kBlocks = 128;
constexpr uint64_t kBlockBytes = 4096, kTimeoutNs = 1'000'000'000, kStepNs = 100'000;

// Each has a bucket of its own.
inline HlName name_of(uint32_t number) { return {number, uint64_t(number + 1) << 32 | number}; }
inline uint8_t filling_of(uint32_t number) { return uint8_t(number + 1); }

struct Node {
  Node() {
    directory.buckets = layout.buckets;
    directory.ways_taken = ways_taken;
    directory.way_of = way_of;
    directory.attach(words.data(), layout);
    for (uint32_t entry = 0; entry < layout.entries; entry++) directory.clear(entry);
  }

  void write(uint32_t block, uint32_t number) {
    memset(&pool[block * kBlockBytes], filling_of(number), kBlockBytes);
  }

  void publish(uint32_t block, uint32_t number) {
    write(block, number);
    directory.label(block, name_of(number));
    directory.open(block, name_of(number));
  }

  void publish_in_order(uint32_t count) {
    for (uint32_t i = 0; i < count; i++) publish(i, i);
  }

  uint64_t& first_way(uint32_t number) { return directory.ways[number * HL_DIRECTORY_WAYS]; }

  std::vector<HlRegion> regions() {
    return {{reinterpret_cast<uint8_t*>(words.data()), layout.bytes, false},
            {},
            {pool.data(), pool.size(), false}};
  }

  HlDirectoryLayout layout = directory_layout(kBlocks, kBlocks + 1);
  std::vector<uint64_t> words = std::vector<uint64_t>(layout.bytes / kWordBytes);
  std::vector<uint8_t> pool = std::vector<uint8_t>(kBlocks * kBlockBytes);
  uint8_t ways_taken[kBlocks]{}, way_of[kBlocks]{};
  Directory directory{};
};

// A batch takes effect when the wire serves it: at the next poll, unless the wire is held.
struct Wire {
  explicit Wire(std::vector<HlRegion> regions) : memory(std::move(regions)) {}

  void serve() {
    for (; !pending.empty(); pending.pop_front()) {
      memory.post(pending.front().data(), uint32_t(pending.front().size()));
    }
  }

  std::vector<HlTransfer> reads_of(uint32_t region) const {
    std::vector<HlTransfer> found;
    for (const HlTransfer& transfer : posted) {
      if (transfer.remote_region == region) found.push_back(transfer);
    }
    return found;
  }

  struct End final : HlEndpoint {
    explicit End(Wire& of) : wire(of) {}
    ~End() override { wire.destroyed = true, wire.pending.clear(); }

    uint32_t register_memory(void* memory, uint64_t bytes) override {
      wire.registered += bytes;
      return wire.memory.register_memory(memory, bytes);
    }

    int64_t post(const HlTransfer* batch, uint32_t count) override {
      wire.pending.emplace_back(batch, batch + count);
      wire.posted.insert(wire.posted.end(), batch, batch + count);
      return ++batches;
    }

    int64_t poll() override {
      if (!wire.held) wire.serve();
      return wire.failure ? wire.failure : wire.memory.poll();
    }

    Wire& wire;
    int64_t batches = 0;
  };

  std::unique_ptr<HlEndpoint> end() { return std::make_unique<End>(*this); }

  MemoryEndpoint memory;
  std::deque<std::vector<HlTransfer>> pending;
  std::vector<HlTransfer> posted;
  uint64_t registered = 0;
  bool held = false, destroyed = false;
  int failure = 0;
};

// `source` is node 1 once it is connected. A pull's nth block is for name `first` + n.
struct Rig {
  explicit Rig(uint32_t round_blocks = 4)
      : mover(page.get(), region, kBlockBytes, &figures, kTimeoutNs, round_blocks * kBlockBytes) {}

  Wire& wire_to(std::vector<HlRegion> regions) { return wires.emplace_back(std::move(regions)); }

  Wire& connect(uint32_t node, Node& to, Wire* flusher = nullptr, Wire* second = nullptr) {
    Wire& wire = wire_to(to.regions());
    std::vector<Port> ports;
    ports.push_back({wire.end(), flusher ? flusher->end() : nullptr});
    if (second) ports.push_back({second->end(), nullptr});
    mover.add_source(node, to.layout, std::move(ports));
    return wire;
  }
  Wire& connect() { return connect(1, source); }

  // Each name goes to the block of its number.
  HlPull& post(uint32_t index, uint32_t node, uint32_t first, uint32_t count,
               bool follows = false) {
    HlPull& pull = page->pulls[index];
    pull.source = node, pull.count = count, pull.follows = follows;
    for (uint32_t i = 0; i < count; i++) {
      pull.names[i] = name_of(first + i);
      pull.blocks[i] = first + i;
    }
    pull.order += 1 + pull.order % 2;
    return pull;
  }

  PullReport report(uint32_t index = 0) const {
    const HlPull& pull = page->pulls[index];
    return unpack_report((pull.order - 1) | 1, pull.report);
  }

  Activity step(uint32_t count = 1) {
    Activity last;
    for (uint32_t i = 0; i < count; i++) last = mover.step(now_ns += kStepNs);
    return last;
  }

  template <class Condition>
  void step_until(Condition holds) {
    for (uint64_t i = 0; !holds(); i++, step()) CHECK(i < 2 * kTimeoutNs / kStepNs);
  }

  void step_until_copying(const Wire& wire) {
    step_until([&] { return !wire.reads_of(HL_REGION_BLOCKS).empty(); });
  }

  // Returns how many blocks landed, and checks their bytes.
  uint32_t finish(uint32_t index = 0) {
    step_until([&] { return report(index).ended; });
    const HlPull& pull = page->pulls[index];
    for (uint32_t i = 0; i < report(index).landed; i++) {
      const std::vector<uint8_t> wanted(kBlockBytes, filling_of(uint32_t(pull.names[i].low)));
      CHECK(memcmp(&pool[pull.blocks[i] * kBlockBytes], wanted.data(), kBlockBytes) == 0);
    }
    return report(index).landed;
  }

  Node source;
  std::unique_ptr<HlPullPage> page = std::make_unique<HlPullPage>();
  std::vector<uint8_t> pool = std::vector<uint8_t>(kBlocks * kBlockBytes);
  const HlRegion region{pool.data(), pool.size(), true};
  HlMoverFigures figures{};
  std::deque<Wire> wires;
  uint64_t now_ns = 0;
  Mover mover;
};

}  // namespace hl::test::moving
