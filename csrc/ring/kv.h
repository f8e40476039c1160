// The memory through which KV blocks are found and pulled. docs/kv-fabric.md gives the rules.
// Python reads this file through cffi, so outside `__cplusplus` it is plain C with literal numbers.
#pragma once

#include "ring/wire.h"

#define HL_DIRECTORY_WAYS 8
#define HL_MAX_PULLS 32
#define HL_PULL_BLOCKS 1024

// ---- A node's directory region, which its readers may read. ----

// The status page's second half, checksummed in the same way.
typedef struct {
  uint64_t checksum;
  uint64_t queued_tokens;         // of prompts, still to be computed here
  uint64_t picoseconds_per_work;  // 0 until a step has been measured
  uint64_t step_ns;               // of the last step
  uint64_t reserved_blocks;       // that the mover may still write to
  uint64_t pulls;
  uint64_t pulled_blocks;
  uint64_t missed_pulls;     // that the mover ended short
  uint64_t abandoned_pulls;  // that made no progress in time
  uint64_t drafts;  // decodes that had one. These three are 0 from a release without speculation
  uint64_t draft_tokens;
  uint64_t accepted_tokens;
  uint64_t padding[4];
} HlLoad;

// The mover writes these, each by itself.
typedef struct {
  uint64_t bytes;            // of blocks that passed validation
  uint64_t busy_ns;          // spent reading blocks, not waiting for their publication
  uint64_t rejected_blocks;  // that were found in a directory and failed validation
  uint64_t failed_connections;
  uint64_t padding[12];
} HlMoverFigures;

typedef struct {
  HlLoad load;
  HlMoverFigures mover;
} HlDirectoryHead;

// Three arrays follow the head, at these byte offsets. A way is a word: a name's tag in its upper
// half and a block plus 1 in its lower, or 0. An entry is a sequence and a name. The first entries
// are the headers of the pool's blocks; any others name blocks that must be fetched before a pull.
typedef struct {
  uint32_t blocks;
  uint32_t entries;
  uint32_t buckets;  // a power of two, of HL_DIRECTORY_WAYS ways each
  uint64_t ways;
  uint64_t sequences;
  uint64_t names;
  uint64_t bytes;
} HlDirectoryLayout;

// ---- The pull page, between a device and its mover. No peer can reach it. ----

// The device may reuse a pull, and its blocks, only once a report on its order has ended it.
typedef struct {
  // The device writes these. `order` only grows: odd posts the rest, and the next even withdraws.
  uint64_t order;
  uint64_t source;
  uint64_t count;
  uint64_t follows;  // wait for names that the source has not published yet
  uint64_t device_padding[4];
  // The mover writes this: the low half of the odd order, above a count of the leading blocks that
  // have passed validation, plus HL_PULL_ENDED once nothing will write to the others.
  uint64_t report;
  uint64_t mover_padding[7];
  // The device writes these.
  HlName names[HL_PULL_BLOCKS];
  uint32_t blocks[HL_PULL_BLOCKS];
} HlPull;

enum { HL_PULL_ENDED = 65536 };

typedef struct {
  HlPull pulls[HL_MAX_PULLS];
} HlPullPage;

// ---- The contents log, for KV events. No peer can reach it, since it holds prompts. ----

// Entry n goes with a "stored" entry n of the block log, and its checksum covers n.
typedef struct {
  uint64_t checksum;
  HlName parent;  // zero for a sequence's first block
  uint32_t tokens[HL_BLOCK_TOKENS];
} HlBlockContents;

typedef struct {
  HlBlockContents entries[HL_BLOCK_LOG_ENTRIES];
} HlContentsLog;

#ifdef __cplusplus
static_assert(sizeof(HlLoad) == sizeof(HlStatus) && sizeof(HlDirectoryHead) == 256, "");
static_assert(sizeof(HlPull) == 128 + 20 * HL_PULL_BLOCKS && HL_PULL_BLOCKS < HL_PULL_ENDED, "");
static_assert(sizeof(HlBlockContents) == 88, "");
HL_ASSERT_OFFSET(HlLoad, abandoned_pulls, 64);
HL_ASSERT_OFFSET(HlLoad, accepted_tokens, 88);
HL_ASSERT_OFFSET(HlDirectoryHead, mover, 128);
HL_ASSERT_OFFSET(HlPull, report, 64);
HL_ASSERT_OFFSET(HlPull, names, 128);
#endif
