#include "simulator/pool.h"

namespace hl::simulator {
namespace {

constexpr uint64_t kMostWantedOfEach = 1 << 18;

}  // namespace

Pool::Pool(World& world, uint32_t blocks)
    : Node(world, blocks),
      workspace_(hl_catalogue_bytes(blocks, blocks)),
      catalogue_(hl_catalogue_start(workspace_.get(), directory_.get(), status_.get(), blocks,
                                    blocks, nullptr, 0)) {
  report();
}

void Pool::follow(Node& engine, const Changes& changes) {
  // The pool's copy matters from now on, and the engine evicted tails first.
  for (const HlName& name : changes.removed) hl_catalogue_use(catalogue_, &name, 1);
  if (changes.stored.empty()) return;
  wanted_.push_back({&engine, changes.stored});
  wanted_names_ += changes.stored.size();
  if (coming_.empty()) start_round();
}

uint32_t Pool::fetch(const void* names, uint32_t count) {
  uint32_t held = 0;
  const auto* const bytes = static_cast<const uint8_t*>(names);
  while (held < count &&
         hl_catalogue_find(catalogue_, HL_TIER_MEMORY, bytes + held * sizeof(HlName)) >= 0) {
    held++;
  }
  hl_catalogue_use(catalogue_, names, held);
  return held;
}

void Pool::act() {
  for (const HlName& name : coming_) {
    uint32_t block;
    if (!wanted_.front().engine->holds(name)) continue;
    if (hl_catalogue_take(catalogue_, HL_TIER_MEMORY, 1, &block) == 0) break;
    hl_catalogue_publish(catalogue_, block, &name);
  }
  coming_.clear();
  report();
  start_round();
}

bool Pool::lacks(const Wanted& wanted, HlName name) const {
  return wanted.engine->holds(name) && hl_catalogue_find(catalogue_, HL_TIER_MEMORY, &name) < 0;
}

void Pool::use(const std::vector<HlName>& names) {
  hl_catalogue_use(catalogue_, names.data(), uint32_t(names.size()));
}

void Pool::start_round() {
  const uint32_t most = std::clamp(layout_.blocks / 8, 1u, world_.link.round_blocks);
  for (; !wanted_.empty(); wanted_.pop_front()) {
    Wanted& wanted = wanted_.front();
    const bool is_dropped = wanted_names_ > kMostWantedOfEach * world_.nodes.size();
    if (wanted.done == 0) use(wanted.names);  // or making room for its tail could evict its head
    for (; !is_dropped && wanted.done < wanted.names.size() && coming_.size() < most;
         wanted.done++) {
      if (lacks(wanted, wanted.names[wanted.done])) coming_.push_back(wanted.names[wanted.done]);
    }
    if (!coming_.empty()) {
      return world_.clock.wake(*this, wanted.engine->send_blocks(coming_.size()));
    }
    use(wanted.names);
    wanted_names_ -= wanted.names.size();
  }
}

void Pool::report() {
  HlStatus status{};
  const HlLoad load{};
  hl_catalogue_report(catalogue_, &status, &load);
  follow_log();
}

}  // namespace hl::simulator
