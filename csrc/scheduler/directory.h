// The writer of a node's block headers, and of the table through which readers find them.
#pragma once

#include "ring/kv_words.h"
#include "scheduler/arena.h"

namespace hl {

// A block's life is: its data is written; `label`; a fence; `open`; `close`; a fence; and again.
// One fence serves any number of blocks. It never reads the region, which for a GPU is slow.
struct Directory {
  uint64_t *ways, *sequences;  // null if the node has no directory region
  HlName* names;
  uint32_t buckets;
  uint64_t changes;

  uint8_t* ways_taken;  // a bit for each way of a bucket
  uint8_t* way_of;      // HL_DIRECTORY_WAYS if the block's bucket was full

  HL_FN void carve(Arena& arena, uint32_t blocks) {
    buckets = directory_layout(blocks, blocks).buckets;
    arena.carve(ways_taken, buckets);
    arena.carve(way_of, blocks);
  }

  // The region is zeroed. `clear` each entry before any reader comes.
  HL_FN void attach(void* region, const HlDirectoryLayout& layout) {
    auto* const words = static_cast<uint64_t*>(region);
    ways = words + layout.ways / kWordBytes;
    sequences = words + layout.sequences / kWordBytes;
    names = reinterpret_cast<HlName*>(words + layout.names / kWordBytes);
  }

  HL_FN bool attached() const { return ways != nullptr; }

  HL_FN void clear(uint32_t entry) { store_checksummed(sequences + entry, 1); }

  HL_FN void label(uint32_t entry, HlName name) {
    store_checksummed(&names[entry].low, name.low);
    store_checksummed(&names[entry].high, name.high);
  }

  HL_FN void open_entry(uint32_t entry) { store_checksummed(sequences + entry, 2 * ++changes); }

  HL_FN void close_entry(uint32_t entry) {
    store_checksummed(sequences + entry, 2 * ++changes + 1);
  }

  HL_FN void open(uint32_t block, HlName name) {
    open_entry(block);
    const uint32_t bucket = bucket_for(name, buckets);
    uint8_t way = 0;
    while (way < HL_DIRECTORY_WAYS && (ways_taken[bucket] >> way & 1)) way++;
    way_of[block] = way;
    if (way == HL_DIRECTORY_WAYS) return;
    ways_taken[bucket] |= 1 << way;
    store_checksummed(way_at(bucket, way), way_for(name, block));
  }

  HL_FN void close(uint32_t block, HlName name) {
    close_entry(block);
    const uint32_t bucket = bucket_for(name, buckets), way = way_of[block];
    if (way == HL_DIRECTORY_WAYS) return;
    ways_taken[bucket] &= ~(1 << way);
    store_checksummed(way_at(bucket, way), 0);
  }

 private:
  HL_FN uint64_t* way_at(uint32_t bucket, uint32_t way) const {
    return ways + uint64_t(bucket) * HL_DIRECTORY_WAYS + way;
  }
};

}  // namespace hl
