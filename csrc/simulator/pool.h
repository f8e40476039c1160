// A pool's real catalogue, filled and marked as used by the rules of kvfabric/pool/intake.py and
// follower.py. Those take microseconds for each block, which a long trace cannot afford.
#pragma once

#include <deque>

#include "scheduler/catalogue_api.h"
#include "simulator/node.h"

namespace hl::simulator {

class Pool final : public Node {
 public:
  Pool(World& world, uint32_t blocks);

  void follow(Node& engine, const Changes& changes);
  uint32_t fetch(const void* names, uint32_t count);
  void act() override;

 private:
  // Names that an engine stored together.
  struct Wanted {
    Node* engine;
    std::vector<HlName> names;
    size_t done = 0;
  };

  bool lacks(const Wanted& wanted, HlName name) const;
  void use(const std::vector<HlName>& names);
  void start_round();
  void report();

  Zeroed<uint8_t> workspace_;
  HlCatalogue* const catalogue_;
  std::deque<Wanted> wanted_;
  uint64_t wanted_names_ = 0;
  std::vector<HlName> coming_;  // of the first that is wanted
};

}  // namespace hl::simulator
