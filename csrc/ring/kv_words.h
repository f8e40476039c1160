// How the words of ring/kv.h are found, packed and unpacked. Sources and movers both use this.
#pragma once

#include "ring/checksum.h"
#include "ring/kv.h"
#include "ring/ordering.h"

namespace hl {

HL_FN HlDirectoryLayout directory_layout(uint32_t blocks, uint32_t entries) {
  // With one name for each bucket on average, about one in a million finds its bucket full.
  uint32_t buckets = 1;
  while (buckets < blocks) buckets *= 2;
  const uint64_t ways = sizeof(HlDirectoryHead);
  const uint64_t sequences = ways + uint64_t(buckets) * HL_DIRECTORY_WAYS * kWordBytes;
  const uint64_t names = sequences + uint64_t(entries) * kWordBytes;
  return {blocks, entries, buckets, ways, sequences, names, names + entries * sizeof(HlName)};
}

HL_FN uint32_t bucket_for(HlName name, uint32_t buckets) {
  return uint32_t(name.low) & (buckets - 1);
}

HL_FN uint64_t way_for(HlName name, uint32_t block) { return name.high >> 32 << 32 | (block + 1); }

HL_FN bool way_matches(uint64_t way, HlName name) {
  return uint32_t(way) != 0 && way >> 32 == name.high >> 32;
}

HL_FN uint32_t block_in(uint64_t way) { return uint32_t(way) - 1; }

struct PullReport {
  uint32_t landed;
  bool ended;
};

HL_FN uint64_t pack_report(uint64_t order, PullReport report) {
  return order << 32 | (report.landed + (report.ended ? HL_PULL_ENDED : 0));
}

// A word on an earlier order says that nothing has happened yet.
HL_FN PullReport unpack_report(uint64_t order, uint64_t word) {
  if (word >> 32 != uint32_t(order)) return {0, false};
  return {uint32_t(word) % HL_PULL_ENDED, uint32_t(word) >= HL_PULL_ENDED};
}

// For the status page and the load page.
template <class Page>
HL_FN void store_page(Page& shared, const Page& page) {
  static_assert(sizeof(Page) == kStatusWords * kWordBytes, "");
  uint64_t words[kStatusWords];
  memcpy(words, &page, sizeof page);
  words[0] = status_checksum(words);
  for (uint32_t i = 0; i < kStatusWords; i++) {
    store_checksummed(reinterpret_cast<uint64_t*>(&shared) + i, words[i]);
  }
}

constexpr uint32_t kContentsWords = sizeof(HlBlockContents) / kWordBytes;

HL_FN uint64_t contents_checksum(uint64_t sequence, const uint64_t* words) {
  uint32_t sum = 0;
  for (uint32_t i = 1; i < kContentsWords; i++) {
    sum += checksum_term(sequence, i * kWordBytes, words[i]);
  }
  return sum;
}

}  // namespace hl
