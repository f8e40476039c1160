#include "simulator/node.h"

namespace hl::simulator {

Node::Node(World& world, uint32_t blocks)
    : world_(world),
      number_(uint32_t(world.nodes.size())),
      layout_(directory_layout(blocks, blocks)),
      directory_(layout_.bytes) {}

bool Node::holds(HlName name) const {
  const uint64_t bucket = bucket_for(name, layout_.buckets);
  const uint64_t* const ways = array_at<uint64_t>(layout_.ways) + bucket * HL_DIRECTORY_WAYS;
  return std::any_of(ways, ways + HL_DIRECTORY_WAYS, [&](uint64_t way) {
    return way_matches(way, name) && same(array_at<HlName>(layout_.names)[block_in(way)], name);
  });
}

uint64_t Node::send_blocks(uint64_t count) {
  const uint64_t start_ns = std::max(sending_until_ns_, world_.clock.now_ns());
  return sending_until_ns_ = start_ns + count * world_.link.block_ns;
}

HlLook Node::look() {
  seen_ = unseen_.is_snapshot ? snapshot() : std::move(unseen_);
  unseen_ = {};
  auto& [removed, stored, is_snapshot] = seen_;
  const auto is_gone = [&](HlName name) { return !holds(name); };
  stored.erase(std::remove_if(stored.begin(), stored.end(), is_gone), stored.end());
  return {&status_->status, directory_.get(), is_snapshot,  removed.data(),
          removed.size(),   stored.data(),    stored.size()};
}

const Changes& Node::follow_log() {
  const uint64_t head = status_->status.block_log_head;
  latest_.removed.clear();
  latest_.stored.clear();
  latest_.is_snapshot = false;
  if (head - log_tail_ > HL_BLOCK_LOG_ENTRIES) {
    latest_ = snapshot();
    log_tail_ = head;
  }
  for (; log_tail_ < head; log_tail_++) {
    const HlBlockLogEntry& entry = status_->block_log[log_tail_ % HL_BLOCK_LOG_ENTRIES];
    (entry.change == HL_BLOCK_STORED ? latest_.stored : latest_.removed).push_back(entry.name);
  }
  if (latest_.is_snapshot || unseen_.removed.size() > layout_.entries) unseen_ = {{}, {}, true};
  if (!unseen_.is_snapshot) {
    unseen_.removed.insert(unseen_.removed.end(), latest_.removed.begin(), latest_.removed.end());
    unseen_.stored.insert(unseen_.stored.end(), latest_.stored.begin(), latest_.stored.end());
  }
  return latest_;
}

Changes Node::snapshot() const {
  Changes all{{}, {}, true};
  for (uint32_t entry = 0; entry < layout_.entries; entry++) {
    if (array_at<uint64_t>(layout_.sequences)[entry] % 2 == 0) {
      all.stored.push_back(array_at<HlName>(layout_.names)[entry]);
    }
  }
  return all;
}

}  // namespace hl::simulator
