// What Python calls to size slots, to reach shared words and to name blocks.
#pragma once

#include "ring/kv.h"

#ifdef __cplusplus
extern "C" {
#endif

uint64_t hl_slot_bytes(const HlSlotShape* shape);

uint64_t hl_load_counter(const uint64_t* word);
void hl_store_counter(uint64_t* word, uint64_t value);

// These copy a page that is mapped here, and return 0 if it was caught half-written.
int hl_copy_status(const HlStatus* page, HlStatus* copy);
int hl_copy_load(const HlLoad* page, HlLoad* copy);

// Copies block log entries from number `first` on, with the contents of those that store a block.
// Returns how many were intact: it stops at one that is not written yet, or was written over.
uint32_t hl_copy_block_log(const HlStatusRegion* region, const HlContentsLog* log, uint64_t first,
                           uint32_t count, HlBlockLogEntry* entries, HlBlockContents* contents);

// How many leading `entries`, which were read from number `first` on, pass their check.
uint32_t hl_count_intact_entries(const HlBlockLogEntry* entries, uint64_t first, uint32_t count);

HlDirectoryLayout hl_directory_layout(uint32_t blocks, uint32_t entries);

HlName hl_keyed_hash(HlName key, const uint8_t* data, size_t bytes);

// Writes one name for each of the first `blocks` full blocks of `tokens`.
void hl_name_blocks(HlName key, HlName tenant, const uint32_t* tokens, size_t blocks,
                    HlName* names);

#ifdef __cplusplus
}
#endif
