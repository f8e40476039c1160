// Who holds each KV block, and the prefix cache over them.
#pragma once

#include "ring/ring.h"
#include "ring/siphash.h"
#include "scheduler/linked_list.h"

namespace hl {

// A block is held (references above zero), idle (named, and evictable) or blank. Only `take` may
// run in parallel.
struct BlockPool {
  uint32_t* references;
  uint8_t* named;
  HlName* names;
  uint32_t named_count;

  uint32_t* blank;  // a stack, so that memory that was touched is used again first
  uint32_t blank_count;
  LinkedList idle;  // least recently used first
  Links* idle_links;

  uint32_t* buckets;  // of named blocks, chained
  uint32_t* next_in_bucket;
  uint32_t bucket_count;

  HlBlockLogEntry* log;
  uint64_t log_head;

  HL_FN void carve(Arena& arena, uint32_t blocks) {
    for (bucket_count = 1; bucket_count < blocks;) bucket_count *= 2;
    arena.carve(references, blocks);
    arena.carve(named, blocks);
    arena.carve(names, blocks);
    arena.carve(blank, blocks);
    arena.carve(idle_links, blocks);
    arena.carve(buckets, bucket_count);
    arena.carve(next_in_bucket, blocks);
    blank_count = blocks;
  }

  template <class Team>
  HL_FN void reset(Team& team) {
    team.for_each(blank_count, [&](uint32_t i) { blank[i] = blank_count - 1 - i; });
    team.for_each(bucket_count, [&](uint32_t i) { buckets[i] = kNone; });
  }

  HL_FN uint32_t available() const { return blank_count + idle.size; }

  // Sets `count` available blocks aside, for `take` to hand out before any other call.
  HL_FN void set_aside(uint32_t count) {
    while (blank_count < count) evict(idle.first);
    blank_count -= count;
  }

  // Block `index` of the `count` that were set aside.
  HL_FN uint32_t take(uint32_t index, uint32_t count) {
    const uint32_t block = blank[blank_count + count - 1 - index];
    references[block] = 1;
    return block;
  }

  HL_FN uint32_t find(HlName name) const {
    uint32_t block = bucket_of(name);
    while (block != kNone && !same(names[block], name)) block = next_in_bucket[block];
    return block;
  }

  HL_FN void share(uint32_t block) {
    if (references[block]++ == 0) idle.remove(idle_links, block);
  }

  HL_FN void release(uint32_t block) {
    if (--references[block] > 0) return;
    if (named[block]) {
      idle.append(idle_links, block);
    } else {
      blank[blank_count++] = block;
    }
  }

  // For a block that is fully written. Returns the block to hold from now on: a twin that got the
  // name first replaces it, or the twin could be evicted from under the blocks that follow.
  HL_FN uint32_t publish(uint32_t block, HlName name) {
    const uint32_t twin = find(name);
    if (twin != kNone) {
      share(twin);
      release(block);
      return twin;
    }
    named[block] = 1;
    names[block] = name;
    next_in_bucket[block] = bucket_of(name);
    bucket_of(name) = block;
    named_count++;
    append_to_log(HL_BLOCK_STORED, name);
    return block;
  }

 private:
  HL_FN uint32_t& bucket_of(HlName name) const { return buckets[name.low & (bucket_count - 1)]; }

  HL_FN void evict(uint32_t block) {
    idle.remove(idle_links, block);
    uint32_t* link = &bucket_of(names[block]);
    while (*link != block) link = &next_in_bucket[*link];
    *link = next_in_bucket[block];
    named[block] = 0;
    named_count--;
    blank[blank_count++] = block;
    append_to_log(HL_BLOCK_REMOVED, names[block]);
  }

  HL_FN void append_to_log(uint32_t change, HlName name) {
    auto* words = reinterpret_cast<uint64_t*>(&log[log_head % HL_BLOCK_LOG_ENTRIES]);
    store_checksummed(words, change | uint64_t(block_log_checksum(log_head, change, name)) << 32);
    store_checksummed(words + 1, name.low);
    store_checksummed(words + 2, name.high);
    log_head++;
  }
};

}  // namespace hl
