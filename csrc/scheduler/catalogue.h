// What a pool holds in memory and on disk, in order of use, and what its readers see of that.
#pragma once

#include "ring/siphash.h"
#include "scheduler/block_log.h"
#include "scheduler/catalogue_api.h"
#include "scheduler/directory.h"
#include "scheduler/linked_list.h"

namespace hl {

// The entries from `first` to `end`. Each is blank, taken (being filled) or named.
struct Tier {
  uint32_t first, end;
  uint32_t* blank;  // a stack, with the lowest on top at the start
  uint32_t blank_count;
  LinkedList named;   // least recently used first
  uint32_t* buckets;  // of named entries, chained
  uint32_t bucket_count;

  void carve(Arena& arena, uint32_t from, uint32_t to) {
    first = from;
    end = to;
    for (bucket_count = 1; bucket_count < end - first;) bucket_count *= 2;
    arena.carve(blank, end - first);
    arena.carve(buckets, bucket_count);
  }

  uint32_t& bucket_of(HlName name) const { return buckets[name.low & (bucket_count - 1)]; }
};

struct Catalogue {
  // A block reaches the disk after blocks that were used later. It is sorted in among this many.
  static constexpr uint32_t kMostOvertaken = 4 * HL_PULL_BLOCKS;

  Tier tiers[2];
  Links* links;
  uint32_t *next_in_bucket, *pins;
  uint64_t* stamps;
  uint64_t clock;
  uint32_t names_held;
  Directory directory;
  BlockLog log;

  void carve(Arena& arena, uint32_t blocks, uint32_t entries) {
    tiers[HL_TIER_MEMORY].carve(arena, 0, blocks);
    tiers[HL_TIER_DISK].carve(arena, blocks, entries);
    arena.carve(links, entries);
    arena.carve(next_in_bucket, entries);
    arena.carve(pins, entries);
    arena.carve(stamps, entries);
    directory.carve(arena, blocks);
  }

  void reset(const HlSurvivor* survivors, uint32_t count) {
    for (Tier& tier : tiers) {
      for (uint32_t i = 0; i < tier.bucket_count; i++) tier.buckets[i] = kNone;
      for (uint32_t entry = tier.first; entry < tier.end; entry++) directory.clear(entry);
    }
    const Tier& disk = tiers[HL_TIER_DISK];
    for (const HlSurvivor* one = survivors; one < survivors + count; one++) {
      if (find(disk, one->name) != kNone) continue;
      enter(disk.first + one->place, one->name, ++clock);
    }
    if (count > 0) clock = greater(clock, survivors[count - 1].stamp);
    names_held = disk.named.size;
    for (Tier& tier : tiers) {
      for (uint32_t entry = tier.end; entry-- > tier.first;) {
        if (stamps[entry] == 0) tier.blank[tier.blank_count++] = entry;
      }
    }
  }

  uint32_t find(const Tier& tier, HlName name) const {
    uint32_t entry = tier.bucket_of(name);
    while (entry != kNone && !same(directory.names[entry], name)) entry = next_in_bucket[entry];
    return entry;
  }

  uint32_t take(Tier& tier, uint32_t count, uint32_t* taken) {
    for (uint32_t entry = tier.named.first; tier.blank_count < count && entry != kNone;) {
      const uint32_t next = links[entry].next;
      if (pins[entry] == 0) drop(entry);
      entry = next;
    }
    fence();  // readers see the odd sequence before new data
    count = lesser(count, tier.blank_count);
    for (uint32_t i = 0; i < count; i++) taken[i] = tier.blank[--tier.blank_count];
    return count;
  }

  void give_back(uint32_t entry) {
    Tier& tier = tier_of(entry);
    tier.blank[tier.blank_count++] = entry;
  }

  void publish(uint32_t entry, HlName name) {
    if (find(tier_of(entry), name) != kNone) return give_back(entry);
    const uint32_t copy = find(other_than(tier_of(entry)), name);
    enter(entry, name, copy != kNone && !in_memory(entry) ? stamps[copy] : ++clock);
    if (copy != kNone) return;
    log.append(HL_BLOCK_STORED, name);
    names_held++;
  }

  void drop(uint32_t entry) {
    Tier& tier = tier_of(entry);
    const HlName name = directory.names[entry];
    in_memory(entry) ? directory.close(entry, name) : directory.close_entry(entry);
    tier.named.remove(links, entry);
    uint32_t* link = &tier.bucket_of(name);
    while (*link != entry) link = &next_in_bucket[*link];
    *link = next_in_bucket[entry];
    give_back(entry);
    if (find(other_than(tier), name) != kNone) return;
    log.append(HL_BLOCK_REMOVED, name);
    names_held--;
  }

  void use(HlName name) {
    clock++;
    for (Tier& tier : tiers) {
      const uint32_t entry = find(tier, name);
      if (entry == kNone) continue;
      tier.named.remove(links, entry);
      tier.named.append(links, entry);
      stamps[entry] = clock;
    }
  }

 private:
  bool in_memory(uint32_t entry) const { return entry < tiers[HL_TIER_MEMORY].end; }
  Tier& tier_of(uint32_t entry) { return tiers[in_memory(entry) ? HL_TIER_MEMORY : HL_TIER_DISK]; }
  const Tier& other_than(const Tier& tier) const { return tiers[&tier == tiers]; }

  void enter(uint32_t entry, HlName name, uint64_t stamp) {
    Tier& tier = tier_of(entry);
    stamps[entry] = stamp;
    sort_in(tier.named, entry);
    next_in_bucket[entry] = tier.bucket_of(name);
    tier.bucket_of(name) = entry;
    directory.label(entry, name);
    fence();
    in_memory(entry) ? directory.open(entry, name) : directory.open_entry(entry);
  }

  void sort_in(LinkedList& list, uint32_t entry) {
    uint32_t older = list.last, newer = kNone;
    for (uint32_t i = 0; i < kMostOvertaken && older != kNone && stamps[older] > stamps[entry];
         i++) {
      newer = older;
      older = links[older].previous;
    }
    links[entry] = {older, newer};
    (older == kNone ? list.first : links[older].next) = entry;
    (newer == kNone ? list.last : links[newer].previous) = entry;
    list.size++;
  }
};

}  // namespace hl
