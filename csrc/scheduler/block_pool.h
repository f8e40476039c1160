// Who holds each KV block, and the prefix cache over them.
#pragma once

#include "ring/ring.h"
#include "ring/siphash.h"
#include "scheduler/block_log.h"
#include "scheduler/directory.h"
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

  BlockLog log;
  Directory directory;
  uint32_t* unannounced;  // published, and not yet open to readers
  uint32_t unannounced_count;

  HL_FN void carve(Arena& arena, uint32_t blocks) {
    for (bucket_count = 1; bucket_count < blocks;) bucket_count *= 2;
    arena.carve(references, blocks);
    arena.carve(named, blocks);
    arena.carve(names, blocks);
    arena.carve(blank, blocks);
    arena.carve(idle_links, blocks);
    arena.carve(buckets, bucket_count);
    arena.carve(next_in_bucket, blocks);
    arena.carve(unannounced, blocks);
    directory.carve(arena, blocks);
    blank_count = blocks;
  }

  template <class Team>
  HL_FN void reset(Team& team) {
    team.for_each(blank_count, [&](uint32_t i) { blank[i] = blank_count - 1 - i; });
    team.for_each(bucket_count, [&](uint32_t i) { buckets[i] = kNone; });
    if (directory.attached()) team.for_each(blank_count, [&](uint32_t i) { directory.clear(i); });
  }

  HL_FN uint32_t available() const { return blank_count + idle.size; }

  // Sets `count` available blocks aside, for `take` to hand out before any other call.
  HL_FN void set_aside(uint32_t count) {
    const bool evicts = blank_count < count;
    while (blank_count < count) evict(idle.first);
    if (evicts && directory.attached()) fence();  // readers see the odd sequence before new data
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
  // `announce` must come before the next `set_aside`.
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
    log.append(HL_BLOCK_STORED, name);
    if (directory.attached()) {
      directory.label(block, name);
      unannounced[unannounced_count++] = block;
    }
    return block;
  }

  // Lets readers have what was published. One fence puts all the data and names before that.
  HL_FN void announce() {
    if (unannounced_count == 0) return;
    fence();
    for (uint32_t i = 0; i < unannounced_count; i++) {
      directory.open(unannounced[i], names[unannounced[i]]);
    }
    unannounced_count = 0;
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
    log.append(HL_BLOCK_REMOVED, names[block]);
    if (directory.attached()) directory.close(block, names[block]);
  }
};

}  // namespace hl
