// The pages behind a pool in host memory. The first touch of small pages costs several times as
// much as a copy into them, and that of any page far more where a hypervisor must find the memory.
#pragma once

#include <algorithm>
#include <vector>

#include "fabric/api.h"
#include "fabric/huge_pages.h"

namespace hl::mover {

// A pool comes into use from its start upwards, so the next pull is likely to write just beyond
// the furthest block so far. The *lead* is the memory there that is got ready in advance.
class PoolPages {
 public:
  static constexpr uint64_t kLeadBlocks = 256, kLongestLead = 128 << 20;

  // A pool that is not from map_aligned is left alone.
  PoolPages(HlRegion pool, uint64_t block_bytes)
      : pool_(pool.base),
        block_bytes_(block_bytes),
        lead_pages_(std::min(kLeadBlocks * block_bytes, kLongestLead) / kHugePage),
        ready_(uintptr_t(pool.base) % kHugePage ? 0 : pool.bytes / kHugePage) {}

  void before_writing(uint32_t block) {
    const uint64_t start = block * block_bytes_;
    const uint64_t end = round_up(start + block_bytes_, kHugePage) / kHugePage;
    for (uint64_t page = start / kHugePage; page < end; page++) get_ready(page);
    written_end_ = std::max(written_end_, end);
    lead_end_ = std::max(lead_end_, end);
  }

  bool lead_is_short() const {
    return lead_end_ < lesser(written_end_ + lead_pages_, ready_.size());
  }

  // By one page, which may take some milliseconds.
  void extend_lead() { get_ready(lead_end_++); }

 private:
  // Both calls are hints, and keep the contents.
  void get_ready(uint64_t page) {
    constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack
    if (page >= ready_.size() || ready_[page]) return;
    use_huge_pages(pool_ + page * kHugePage, kHugePage);
    madvise(pool_ + page * kHugePage, kHugePage, kPopulateWrite);
    ready_[page] = true;
  }

  uint8_t* const pool_;
  const uint64_t block_bytes_, lead_pages_;
  std::vector<bool> ready_;
  uint64_t written_end_ = 0, lead_end_ = 0;  // in pages
};

}  // namespace hl::mover
