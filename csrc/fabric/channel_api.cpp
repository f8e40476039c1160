#include "fabric/channel_api.h"

#include <optional>

#include "fabric/channel.h"
#include "fabric/courier.h"
#include "fabric/heartbeat.h"

struct HlChannel {
  HlChannel(HlEndpoint* endpoint, const HlSlotShape& shape, uint64_t epoch, uint32_t heartbeat_ms)
      : rings(std::unique_ptr<HlEndpoint>(endpoint), shape, epoch),
        heartbeat(std::in_place, rings, std::chrono::milliseconds(heartbeat_ms)) {}

  ~HlChannel() {
    rings.interrupt();
    courier.reset();
    heartbeat.reset();
    rings.say_farewell();
  }

  template <class Call>
  int carry(Call call) {
    return courier ? call(*courier) : call(rings);
  }

  hl::Channel rings;
  std::optional<hl::Heartbeat> heartbeat;
  std::optional<hl::Courier> courier;
};

HlChannel* hl_channel_open(HlEndpoint* endpoint, const HlSlotShape* shape, uint64_t epoch,
                           uint32_t heartbeat_ms) {
  try {
    return new HlChannel(endpoint, *shape, epoch, heartbeat_ms);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void hl_channel_order_by_reads(HlChannel* channel) { channel->rings.order_by_reads(); }

int hl_channel_start_courier(HlChannel* channel, int doorbell_fd) {
  try {
    channel->courier.emplace(channel->rings, doorbell_fd);
    return 1;
  } catch (const std::exception&) {
    return 0;
  }
}

int hl_channel_probe(HlChannel* channel, uint32_t bytes) { return channel->rings.probe(bytes); }

int hl_channel_stage(HlChannel* channel, const void* record) {
  return channel->carry([&](auto& carrier) { return carrier.stage(record); });
}

int hl_channel_flush(HlChannel* channel) {
  return channel->carry([](auto& carrier) { return carrier.flush(); });
}

int hl_channel_write_mask(HlChannel* channel, const HlMask* mask) {
  return channel->carry([&](auto& carrier) { return carrier.write_mask(*mask); });
}

int hl_channel_receive(HlChannel* channel, HlReceived* received) {
  return channel->carry([&](auto& carrier) { return carrier.receive(*received); });
}

int hl_channel_read_status(HlChannel* channel, HlStatus* status) {
  return channel->carry([&](auto& carrier) { return carrier.read_status(*status); });
}

HlTraffic hl_channel_traffic(HlChannel* channel) { return channel->rings.traffic(); }

void hl_channel_interrupt(HlChannel* channel) { channel->rings.interrupt(); }

void hl_channel_close(HlChannel* channel) { delete channel; }
