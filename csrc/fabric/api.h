// The C face of what all fabrics share. endpoint.h and target.h have the contracts.
#pragma once

#include "ring/wire.h"

#ifdef __cplusplus
extern "C" {
#endif

// A WRITE of up to this size is copied when it is posted.
#define HL_COPIED_WRITE_BYTES 64
// Transfers that may be posted and not yet complete.
#define HL_MAX_PENDING_TRANSFERS 4096

enum { HL_READ = 1, HL_WRITE = 2 };

// The remote regions of a frontend's connection, in the order in which they are granted.
enum { HL_REGION_SLOT = 0, HL_REGION_STATUS = 1 };
// A reader's connection has the directory in place of a slot, and a mover's also has the blocks.
enum { HL_REGION_DIRECTORY = 0, HL_REGION_BLOCKS = 2 };

enum {
  HL_FABRIC_OUT_OF_RANGE = -1,
  HL_FABRIC_NO_ACCESS = -2,
  HL_FABRIC_TIMED_OUT = -3,
  HL_FABRIC_PEER_GONE = -4,  // it hung up, revoked the connection or stopped answering
  HL_FABRIC_OVERRUN = -5,    // more than HL_MAX_PENDING_TRANSFERS
  HL_FABRIC_UNPINNED = -6,   // local memory could not be registered
  HL_FABRIC_BROKEN = -7,     // the NIC reported a fault, or the peer sent nonsense
  HL_FABRIC_GARBLED = -8     // a test transfer came back changed
};

typedef struct {
  uint8_t* base;
  uint64_t bytes;
  uint32_t writable;
} HlRegion;

typedef struct {
  uint32_t direction;
  uint32_t local_region;
  uint64_t local_offset;
  uint32_t remote_region;
  uint64_t remote_offset;
  uint64_t bytes;
} HlTransfer;

typedef struct HlEndpoint HlEndpoint;

uint32_t hl_endpoint_register(HlEndpoint* endpoint, void* memory, uint64_t bytes);
int64_t hl_endpoint_post(HlEndpoint* endpoint, const HlTransfer* batch, uint32_t count);
int64_t hl_endpoint_poll(HlEndpoint* endpoint);
// Polls until that batch is complete, and returns what the last poll did. After `timeout_ms` it
// returns HL_FABRIC_TIMED_OUT, and the batch is still pending.
int64_t hl_endpoint_complete(HlEndpoint* endpoint, int64_t batch, uint32_t timeout_ms);
void hl_endpoint_close(HlEndpoint* endpoint);

typedef struct HlTarget HlTarget;

int hl_target_ended(HlTarget* target);
void hl_target_revoke(HlTarget* target);

// Maps a memory file for reading and writing, at an address that a huge page can have. Returns NULL
// and sets errno on failure.
void* hl_map_aligned(int fd, uint64_t bytes);
void hl_unmap(void* memory, uint64_t bytes);
// Asks for huge pages behind all of such a mapping, which then takes up memory. It is only a hint.
void hl_use_huge_pages(const void* memory, uint64_t bytes);

// The `shm` fabric. Maps each memory file, with the access that its descriptor has. Keeps its own
// copy of the doorbell, which a reader gives as -1. Returns NULL and sets errno on failure.
HlEndpoint* hl_shm_connect(const int* region_fds, uint32_t regions, int doorbell_fd);

#ifdef __cplusplus
}
#endif
