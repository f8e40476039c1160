// The C face of a frontend's end of one connection. channel.h has the contract.
#pragma once

#include "fabric/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Several packets at the largest MTU.
#define HL_MAX_PROBE_BYTES 16384

typedef struct {
  const uint8_t* records;  // whole and checked; valid until the next receive
  uint32_t bytes;
  uint32_t slot_state;
  uint32_t unreadable;  // a counter or a record failed its check: receive again
} HlReceived;

typedef struct {
  uint64_t reads;
  uint64_t writes;
  uint64_t bytes_read;
  uint64_t bytes_written;
} HlTraffic;

// The tokens that a request may have at one position.
typedef struct {
  uint32_t slot;
  HlHandle handle;
  uint32_t position;
  const uint8_t* bits;  // the shape's `mask_bytes` of them
} HlMask;

typedef struct HlChannel HlChannel;

// Takes the endpoint over, and starts the heartbeat thread. NULL if it can get no thread or memory.
HlChannel* hl_channel_open(HlEndpoint* endpoint, const HlSlotShape* shape, uint64_t epoch,
                           uint32_t heartbeat_ms);

void hl_channel_order_by_reads(HlChannel* channel);

// For fabrics on which a transfer takes time. From now on a thread does the transfers of flush,
// write_mask, receive and read_status, which no longer wait, and writes to the eventfd when it has
// news. Returns 0 if the thread cannot start.
int hl_channel_start_courier(HlChannel* channel, int doorbell_fd);

// Each of these returns a negative HL_FABRIC_ code once the endpoint has failed.
int hl_channel_probe(HlChannel* channel, uint32_t bytes);
int hl_channel_stage(HlChannel* channel, const void* record);
int hl_channel_flush(HlChannel* channel);
int hl_channel_write_mask(HlChannel* channel, const HlMask* mask);
int hl_channel_receive(HlChannel* channel, HlReceived* received);
int hl_channel_read_status(HlChannel* channel, HlStatus* status);

HlTraffic hl_channel_traffic(HlChannel* channel);

// Makes waits on other threads end soon. Only `close` may follow.
void hl_channel_interrupt(HlChannel* channel);
void hl_channel_close(HlChannel* channel);

#ifdef __cplusplus
}
#endif
