// The writer of the log of stored and removed blocks.
#pragma once

#include "ring/kv_words.h"

namespace hl {

struct BlockLog {
  HlBlockLogEntry* entries;
  HlContentsLog* contents;  // null unless KV events are on
  uint64_t head;

  HL_FN void append(uint32_t change, HlName name) {
    auto* words = reinterpret_cast<uint64_t*>(&entries[head % HL_BLOCK_LOG_ENTRIES]);
    store_checksummed(words, change | uint64_t(block_log_checksum(head, change, name)) << 32);
    store_checksummed(words + 1, name.low);
    store_checksummed(words + 2, name.high);
    head++;
  }

  // Says what is in the block that the last entry stored.
  HL_FN void describe_last(HlName parent, const uint32_t* tokens) {
    if (!contents) return;
    uint64_t words[kContentsWords] = {0, parent.low, parent.high};
    memcpy(words + 3, tokens, sizeof(HlBlockContents::tokens));
    words[0] = contents_checksum(head - 1, words);
    auto* to = reinterpret_cast<uint64_t*>(&contents->entries[(head - 1) % HL_BLOCK_LOG_ENTRIES]);
    for (uint32_t i = 0; i < kContentsWords; i++) store_checksummed(to + i, words[i]);
  }
};

}  // namespace hl
