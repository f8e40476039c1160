// The C face of the fabrics and of a frontend's end of the rings.
#pragma once

#include "ring/wire.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- One-sided transfers. endpoint.h has the contract. ----

enum { HL_READ = 1, HL_WRITE = 2 };

// The remote regions of a frontend's connection, in the order in which they are granted.
enum { HL_REGION_SLOT = 0, HL_REGION_STATUS = 1 };

enum { HL_FABRIC_OUT_OF_RANGE = -1, HL_FABRIC_NO_ACCESS = -2, HL_FABRIC_TIMED_OUT = -3 };

typedef struct {
  uint32_t direction;
  uint32_t local_region;
  uint64_t local_offset;
  uint32_t remote_region;
  uint64_t remote_offset;
  uint64_t bytes;
} HlTransfer;

typedef struct HlEndpoint HlEndpoint;

// Maps each memory file, with the access that its descriptor has. Keeps its own copy of the
// doorbell. Returns NULL and sets errno on failure.
HlEndpoint* hl_shm_connect(const int* region_fds, uint32_t regions, int doorbell_fd);

uint32_t hl_endpoint_register(HlEndpoint* endpoint, void* memory, uint64_t bytes);
int64_t hl_endpoint_post(HlEndpoint* endpoint, const HlTransfer* batch, uint32_t count);
int64_t hl_endpoint_poll(HlEndpoint* endpoint);
void hl_endpoint_close(HlEndpoint* endpoint);

// ---- A frontend's end of one connection. channel.h has the contract. ----

typedef struct {
  const uint8_t* records;  // whole and checked; valid until the next receive
  uint32_t bytes;
  uint32_t slot_state;
  uint32_t unreadable;  // a counter or a record failed its check: receive again
} HlReceived;

typedef struct HlChannel HlChannel;

// Takes the endpoint over, and starts the heartbeat thread.
HlChannel* hl_channel_open(HlEndpoint* endpoint, const HlSlotShape* shape, uint64_t epoch,
                           uint32_t heartbeat_ms);

// Each of these returns a negative HL_FABRIC_ code once the endpoint has failed.
int hl_channel_stage(HlChannel* channel, const void* record);
int hl_channel_flush(HlChannel* channel);
int hl_channel_receive(HlChannel* channel, HlReceived* received);
int hl_channel_read_status(HlChannel* channel, HlStatus* status);
int hl_channel_read_block_log(HlChannel* channel, uint64_t first, uint32_t count,
                              HlBlockLogEntry* entries);
void hl_channel_close(HlChannel* channel);

#ifdef __cplusplus
}
#endif
