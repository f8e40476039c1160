#include "fabric/api.h"

#include "fabric/channel.h"
#include "fabric/heartbeat.h"
#include "fabric/shm_endpoint.h"

struct HlChannel {
  HlChannel(HlEndpoint* endpoint, const HlSlotShape& shape, uint64_t epoch, uint32_t heartbeat_ms)
      : rings(std::unique_ptr<HlEndpoint>(endpoint), shape, epoch),
        heartbeat(rings, std::chrono::milliseconds(heartbeat_ms)) {}

  hl::Channel rings;
  hl::Heartbeat heartbeat;
};

HlEndpoint* hl_shm_connect(const int* region_fds, uint32_t regions, int doorbell_fd) {
  auto endpoint = std::make_unique<hl::ShmEndpoint>();
  return endpoint->connect(region_fds, regions, doorbell_fd) ? endpoint.release() : nullptr;
}

uint32_t hl_endpoint_register(HlEndpoint* endpoint, void* memory, uint64_t bytes) {
  return endpoint->register_memory(memory, bytes);
}

int64_t hl_endpoint_post(HlEndpoint* endpoint, const HlTransfer* batch, uint32_t count) {
  return endpoint->post(batch, count);
}

int64_t hl_endpoint_poll(HlEndpoint* endpoint) { return endpoint->poll(); }

void hl_endpoint_close(HlEndpoint* endpoint) { delete endpoint; }

HlChannel* hl_channel_open(HlEndpoint* endpoint, const HlSlotShape* shape, uint64_t epoch,
                           uint32_t heartbeat_ms) {
  return new HlChannel(endpoint, *shape, epoch, heartbeat_ms);
}

int hl_channel_stage(HlChannel* channel, const void* record) {
  return channel->rings.stage(record);
}

int hl_channel_flush(HlChannel* channel) { return channel->rings.flush(); }

int hl_channel_receive(HlChannel* channel, HlReceived* received) {
  return channel->rings.receive(*received);
}

int hl_channel_read_status(HlChannel* channel, HlStatus* status) {
  return channel->rings.read_status(*status);
}

int hl_channel_read_block_log(HlChannel* channel, uint64_t first, uint32_t count,
                              HlBlockLogEntry* entries) {
  return channel->rings.read_block_log(first, count, entries);
}

void hl_channel_close(HlChannel* channel) { delete channel; }
