// The C face of the `tcp` fabric. Each function takes over a connected socket whose peer has been
// authenticated, even if it fails.
#pragma once

#include "fabric/api.h"

#ifdef __cplusplus
extern "C" {
#endif

HlEndpoint* hl_tcp_connect(int socket_fd);

// Starts a thread that serves the peer's transfers, and writes to the eventfd after WRITEs. The
// regions' memory and the descriptors must outlive the target. Returns NULL and sets errno on
// failure. `blocks_fd` is -1, or the file that HL_REGION_BLOCKS maps from its start, which spares
// a copy.
HlTarget* hl_tcp_expose(int socket_fd, const HlRegion* regions, uint32_t count, int doorbell_fd,
                        int blocks_fd);

#ifdef __cplusplus
}
#endif
