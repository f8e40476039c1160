// The C face of the `verbs` fabric. Each end opens a queue pair, the two swap cards by other means,
// and then one end exposes its regions and the other connects to them.
#pragma once

#include "fabric/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// All that the other end needs to know of a queue pair.
typedef struct {
  uint8_t gid[16];
  uint32_t lid;
  uint32_t queue_pair;
  uint32_t first_psn;
  uint32_t mtu;            // in bytes
  uint32_t reads_served;   // at once
  uint32_t needs_grh;      // true of all RoCE ports
  uint32_t traffic_class;  // of packets to it; 0 in the card that `open` fills
} HlVerbsCard;

typedef struct {
  uint64_t address;
  uint64_t bytes;
  uint32_t key;
} HlVerbsRegion;

typedef struct HlQueuePair HlQueuePair;

// The functions below fail with 0 or NULL. They then set errno, to 0 if none applies, and leave
// the cause here until this thread's next failure.
const char* hl_verbs_error(void);

int hl_verbs_load(void);

// The port's active MTU, in bytes.
uint32_t hl_verbs_port_mtu(const char* device, uint32_t port);
// Which entries of a port's `gids` folder in sysfs are in use, in no order. It needs no library.
uint32_t hl_verbs_used_gids(const char* folder, uint32_t* indexes, uint32_t room);

HlQueuePair* hl_verbs_open(const char* device, uint32_t port, uint32_t gid_index,
                           HlVerbsCard* card);
void hl_verbs_close(HlQueuePair* pair);

// From now on it registers what lies in that range of a GPU's memory through the dma-buf.
void hl_verbs_use_dmabuf(HlQueuePair* pair, const HlRegion* range, int fd);

// Registers the region as `expose` would, to find out whether that works.
int hl_verbs_try_register(HlQueuePair* pair, const HlRegion* region);

// Lets the peer READ one word through this queue pair, for as long as it lives. Before `connect`.
int hl_verbs_show_beacon(HlQueuePair* pair, HlVerbsRegion* beacon);

// The rest take the queue pair over, even if they fail. They may wait some seconds for a route.
HlTarget* hl_verbs_expose(HlQueuePair* pair, const HlVerbsCard* peer, const HlRegion* regions,
                          uint32_t count, HlVerbsRegion* exposed);
HlEndpoint* hl_verbs_connect(HlQueuePair* pair, const HlVerbsCard* peer,
                             const HlVerbsRegion* regions, uint32_t count);

// For a peer that only reads, and so leaves no trace when it dies. Asking whether the target has
// ended READs the peer's beacon, at most once in `interval_ms`.
HlTarget* hl_verbs_expose_to_reader(HlQueuePair* pair, const HlVerbsCard* peer,
                                    const HlRegion* regions, uint32_t count, HlVerbsRegion* exposed,
                                    const HlVerbsRegion* beacon, uint32_t interval_ms);

// Connects the queue pair to itself. Its one remote region is `own`, which it can only read.
HlEndpoint* hl_verbs_loop_back(HlQueuePair* pair, const HlRegion* own);

#ifdef __cplusplus
}
#endif
