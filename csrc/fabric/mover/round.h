// A round takes a few consecutive blocks of one pull through the phases of a validated read.
#pragma once

#include <vector>

#include "fabric/api.h"
#include "fabric/mover/job.h"

namespace hl::mover {

constexpr uint32_t kRoundBlocks = 64;
// For each port. A round has one block at least.
constexpr uint64_t kRoundBytes = 1 << 20;

enum Phase : uint32_t { kLookUp, kFirstReading, kCopy, kSecondReading, kPhases };

// What a round reads besides the blocks' data. A peer wrote all of it.
struct Readings {
  uint64_t ways[kRoundBlocks][HL_DIRECTORY_WAYS];
  uint64_t before[kRoundBlocks], after[kRoundBlocks];
  HlName names[kRoundBlocks];
  uint64_t flushed;
};

struct Round {
  Job* job;
  uint32_t first, count;  // of the pull's blocks
  bool wanted;            // if not, it only waits for the reads that it has posted
  Phase phase;
  uint64_t posted_at_ns;
  std::vector<int64_t> batches;   // for each connection, the last one that the phase waits for
  uint32_t remote[kRoundBlocks];  // the source's blocks, from the look-up on
  Readings* readings;

  const HlName* names() const { return job->pull->names + first; }
  const uint32_t* local() const { return job->pull->blocks + first; }
};

// Calls `visit(index, count)` for each run of at most `longest` in which `joins(index)` says that
// an item continues the one before it.
template <class Joins, class Visit>
void for_each_run(uint32_t items, uint32_t longest, Joins joins, Visit visit) {
  for (uint32_t start = 0, end; start < items; start = end) {
    for (end = start + 1; end < items && end - start < longest && joins(end);) end++;
    visit(start, end - start);
  }
}

}  // namespace hl::mover
