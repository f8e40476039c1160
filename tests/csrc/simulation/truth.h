// What the block of each name has to hold, worked out from the jobs alone.
#pragma once

#include <array>
#include <unordered_map>

#include "simulation/fake_model.h"

namespace hl::test {

class Truth {
 public:
  struct Block {
    HlName name, parent;
    std::array<uint32_t, HL_BLOCK_TOKENS> tokens;
    std::array<uint64_t, HL_BLOCK_TOKENS> kv;
  };

  // Every block that the job can come to fill.
  void learn(const Job& job, uint32_t vocab_size) {
    const Tokens tokens = Reference(job, vocab_size).tokens;
    uint64_t context = empty_context(job.tenant);
    Block block{};
    for (uint32_t first = 0; first + HL_BLOCK_TOKENS <= tokens.size(); first += HL_BLOCK_TOKENS) {
      block.parent = block.name;
      hl_name_blocks(kNameKey, first ? block.parent : job.tenant, &tokens[first], 1, &block.name);
      for (uint32_t i = 0; i < HL_BLOCK_TOKENS; i++) {
        block.tokens[i] = tokens[first + i];
        block.kv[i] = kv_of(context, block.tokens[i], first + i);
        context = fold(context, block.kv[i]);
      }
      blocks_.emplace(block.name.low, block);
    }
  }

  // Null if no job has such a block.
  const Block* find(HlName name) const {
    const auto found = blocks_.find(name.low);
    return found != blocks_.end() && same(found->second.name, name) ? &found->second : nullptr;
  }

 private:
  std::unordered_map<uint64_t, Block> blocks_;
};

}  // namespace hl::test
