// A pool's bookkeeping. One thread at a time may use a catalogue.
#pragma once

#include "ring/kv.h"

#ifdef __cplusplus
extern "C" {
#endif

// The directory's first entries are blocks in memory, and the others are places on disk.
enum { HL_TIER_MEMORY = 0, HL_TIER_DISK = 1 };

typedef struct HlCatalogue HlCatalogue;

// A block that an earlier run left on disk.
typedef struct {
  HlName name;
  uint64_t stamp;
  uint64_t place;  // below the number of places, and no other survivor's
} HlSurvivor;

uint64_t hl_catalogue_bytes(uint32_t blocks, uint32_t entries);

// It lies in `workspace`. That and both regions are zeroed. Survivors are in order of their stamps.
HlCatalogue* hl_catalogue_start(void* workspace, void* directory, HlStatusRegion* status,
                                uint32_t blocks, uint32_t entries, const HlSurvivor* survivors,
                                uint32_t count);

// The entry, or -1.
int64_t hl_catalogue_find(const HlCatalogue* catalogue, int tier, const void* name);

// Gives up to `count` entries that no reader will accept, and evicts what is not pinned for them.
uint32_t hl_catalogue_take(HlCatalogue* catalogue, int tier, uint32_t count, uint32_t* taken);

// Each entry that was taken gets one of these two. A second copy in one tier is given back.
void hl_catalogue_publish(HlCatalogue* catalogue, uint32_t entry, const void* name);
void hl_catalogue_give_back(HlCatalogue* catalogue, uint32_t entry);

// For an entry that has a name.
void hl_catalogue_pin(HlCatalogue* catalogue, uint32_t entry, int change);
void hl_catalogue_drop(HlCatalogue* catalogue, uint32_t entry);
uint64_t hl_catalogue_stamp(const HlCatalogue* catalogue, uint32_t entry);

// Marks those that it holds as used, the first one last, so that tails go before heads.
void hl_catalogue_use(HlCatalogue* catalogue, const void* names, uint32_t count);

// Publishes both pages, after it has filled in the count of names and the log's head.
void hl_catalogue_report(HlCatalogue* catalogue, HlStatus* status, const HlLoad* load);

#ifdef __cplusplus
}
#endif
