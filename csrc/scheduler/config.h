// What the host tells a device's scheduler: once at launch, and later through the control page.
#pragma once

#include "ring/wire.h"

#define HL_MAX_CONNECTIONS 64
#define HL_TOKEN_TIME 256

typedef struct {
  HlName name_key;
  HlSlotShape slot;
  uint64_t heartbeat_timeout_ns;   // of a frontend's silence
  uint64_t unreadable_timeout_ns;  // of retries on a bad counter or checksum
  uint64_t step_target_ns;         // for a step that prefills while other requests decode
  uint32_t connections;
  uint32_t seats;         // requests in one batch
  uint32_t token_budget;  // of one step; at least `seats`
  uint32_t logit_budget;  // rows of one step; at least `seats`
  uint32_t min_chunk;     // prompt tokens that a step takes however slow it is
  // The context length at which a token's attention costs as much as the rest of its step.
  uint32_t attention_parity;
  uint32_t max_length;
  uint32_t vocab_size;
  uint32_t blocks;
  uint32_t prefix_caching;
  // A request whose mask is later than this gives its seat and blocks to any that needs them.
  uint64_t mask_patience_ns;
  uint64_t pull_timeout_ns;  // of a pull's making no progress
  // The cap on blocks that the mover may write to, which no request can count on. 0: no pulls.
  uint32_t most_reserved_blocks;
  uint32_t speculates;
  // What drafts are weighed by. A step takes this time whatever is in it, and HL_TOKEN_TIME for
  // each decoded or drafted token, and as much again for each `decode_parity` of its context.
  uint32_t step_overhead;
  uint32_t decode_parity;
  // How long better priorities may keep a tenant's oldest request back. 0: first come, first
  // served.
  uint64_t priority_patience_ns;
} HlSchedulerConfig;

enum { HL_RUN = 0, HL_DRAIN = 1, HL_STOP = 2 };

// The device is draining, and the connection has no request left and no event unread.
enum { HL_SETTLED = 256 };

// No frontend can reach this page.
typedef struct {
  // The host writes these. A slot's lease only grows: odd opens it with that epoch, even revokes.
  uint64_t command;
  uint64_t polled_leases;  // on a fabric that rings no doorbell
  uint64_t lease[HL_MAX_CONNECTIONS];
  uint64_t in_device_memory[HL_MAX_CONNECTIONS];  // of the lease that is written next
  // The device writes these: the lease that it has taken up, after letting go of the one before;
  // and for a host that cannot read the slot, its state, plus HL_SETTLED once that holds.
  uint64_t lease_taken[HL_MAX_CONNECTIONS];
  uint64_t report[HL_MAX_CONNECTIONS];
} HlControl;

#ifdef __cplusplus
static_assert(sizeof(HlSchedulerConfig) == 144 && sizeof(HlControl) == 2064, "");
#endif
