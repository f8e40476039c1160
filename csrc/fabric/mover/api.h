// The C face of the mover, which runs on a thread of its own. Any thread may call these.
#pragma once

#include "fabric/api.h"
#include "ring/kv.h"

#ifdef __cplusplus
extern "C" {
#endif

// The memory must outlive the mover. It keeps its own copies of the eventfds.
typedef struct {
  HlPullPage* pulls;
  HlMoverFigures* figures;
  HlRegion pool;
  uint64_t block_bytes;
  uint64_t timeout_ns;  // for one batch of reads
  int wakes_mover;      // or -1: it polls the pull page
  int wakes_device;     // or -1
  uint32_t on_gpu;      // the CPU cannot reach the pool
} HlMoverConfig;

typedef struct {
  HlEndpoint* endpoint;
  HlEndpoint* flusher;  // or NULL
} HlMoverPort;

typedef struct HlMoverThread HlMoverThread;

// Returns NULL and sets errno on failure.
HlMoverThread* hl_mover_start(const HlMoverConfig* config);

// Takes the endpoints over, and replaces any source of that id.
void hl_mover_add_source(HlMoverThread* mover, uint32_t node, const HlDirectoryLayout* layout,
                         const HlMoverPort* ports, uint32_t count);

// Returns once its endpoints are closed. The node need not be a source.
void hl_mover_remove_source(HlMoverThread* mover, uint32_t node);

// Lists up to `most` of the sources whose connections work, and returns how many there are.
uint32_t hl_mover_sources(HlMoverThread* mover, uint32_t* nodes, uint32_t most);

// Closes all endpoints and ends all pulls.
void hl_mover_stop(HlMoverThread* mover);

#ifdef __cplusplus
}
#endif
