// What engines and pools have in common: the regions that their readers see, and a link.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "ring/kv_words.h"
#include "ring/siphash.h"
#include "simulator/api.h"
#include "simulator/clock.h"

namespace hl::simulator {

// Only the pages that get used take up memory.
template <class T>
class Zeroed {
 public:
  explicit Zeroed(uint64_t bytes = sizeof(T)) : memory_(static_cast<T*>(calloc(bytes, 1))) {
    if (!memory_) throw std::bad_alloc();
  }
  Zeroed(const Zeroed&) = delete;
  ~Zeroed() { free(memory_); }

  T* get() const { return memory_; }
  T* operator->() const { return memory_; }

 private:
  T* const memory_;
};

struct Changes {
  std::vector<HlName> removed, stored;
  bool is_snapshot = false;
};

class Node;
class Pool;

struct World {
  HlLinkCosts link;
  Clock clock;
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<Pool*> pools;
  std::vector<HlNews> news;
  std::vector<float> gaps;
};

class Node : public Actor {
 public:
  Node(World& world, uint32_t blocks);

  // As a mover finds out: through the directory.
  bool holds(HlName name) const;

  // When that many blocks will have left, after those that are leaving now.
  uint64_t send_blocks(uint64_t count);

  HlLook look();

 protected:
  // What the block log has gained since the last call. The next look will have it too.
  const Changes& follow_log();

  World& world_;
  const uint32_t number_;
  const HlDirectoryLayout layout_;
  Zeroed<HlStatusRegion> status_;
  Zeroed<HlDirectoryHead> directory_;

 private:
  template <class T>
  const T* array_at(uint64_t offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const uint8_t*>(directory_.get()) + offset);
  }

  Changes snapshot() const;

  uint64_t log_tail_ = 0, sending_until_ns_ = 0;
  Changes latest_, unseen_, seen_;
};

}  // namespace hl::simulator
