// The device's end of the pull page. It trusts the mover for a block's bytes, and for nothing else.
#pragma once

#include "ring/kv_words.h"
#include "scheduler/arena.h"
#include "scheduler/config.h"

namespace hl {

// A pull holds a reference to each of its blocks that has not landed, until the mover ends it.
struct Pull {
  uint64_t order;     // the last odd one
  uint64_t quiet_ns;  // since it was posted, or since its last block landed
  uint32_t seat;      // kNone once it is withdrawn
  uint32_t count;     // 0 while it is free
  uint32_t landed;
};

struct Pulls {
  HlPullPage* page;  // null if the engine has no mover
  Pull* all;
  Table<uint32_t> blocks;
  uint32_t busy;
  uint32_t reserved_blocks;
  uint64_t tended_at_ns;
  bool mover_stalled;  // it has long failed to end a withdrawn pull
  bool has_news;       // for the device's loop, which wakes the mover and clears it

  HL_FN void carve(Arena& arena) {
    arena.carve(all, HL_MAX_PULLS);
    arena.carve(blocks, HL_MAX_PULLS, HL_PULL_BLOCKS);
  }

  // There must be one.
  HL_FN uint32_t first_free() const {
    uint32_t index = 0;
    while (all[index].count > 0) index++;
    return index;
  }

  // Once its names and blocks are on the page.
  HL_FN void post(uint32_t index, uint32_t seat, HlKvSource source, uint32_t count) {
    Pull& pull = all[index];
    pull = {pull.order ? pull.order + 2 : 1, 0, seat, count, 0};
    HlPull& shared = page->pulls[index];
    store_covered(&shared.source, source.node);
    store_covered(&shared.count, count);
    store_covered(&shared.follows, source.blocks >= HL_KV_FOLLOWS);
    store_counter(&shared.order, pull.order);
    busy++;
    reserved_blocks += count;
    has_news = true;
  }

  HL_FN void withdraw(uint32_t index) {
    all[index].seat = kNone;
    store_counter(&page->pulls[index].order, all[index].order + 1);
    has_news = true;
  }

  HL_FN PullReport report(uint32_t index) const {
    const uint64_t word = load_counter(&page->pulls[index].report);
    const PullReport heard = unpack_report(all[index].order, word);
    return {lesser(heard.landed, all[index].count), heard.ended};
  }
};

}  // namespace hl
