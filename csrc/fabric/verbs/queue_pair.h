// One end of a reliable connection. It shares nothing, not even its device context, with any other:
// a memory key works only for its own peer, and the next connection outlives a device's reset.
#pragma once

#include <chrono>
#include <vector>

#include "fabric/verbs/api.h"
#include "fabric/verbs/port.h"

// Its functions throw hl::verbs::Error, but for those that move data.
struct HlQueuePair {
  HlQueuePair(const std::string& device, uint32_t port, uint32_t gid_index);

  const HlVerbsCard& card() const { return card_; }
  uint32_t depth() const { return depth_; }
  uint32_t inline_bytes() const { return inline_bytes_; }
  uint32_t longest_message() const;

  void use_dmabuf(const HlRegion& range, int fd) { dmabuf_range_ = range, dmabuf_ = fd; }

  // It stays registered for as long as the queue pair lives.
  const hl::verbs::Mr& register_memory(void* memory, uint64_t bytes, uint32_t access);

  // Registers the region for the peer. Before `connect`.
  HlVerbsRegion expose(const HlRegion& region);
  HlVerbsRegion expose_beacon() { return expose({beacon_, sizeof beacon_, false}); }

  // The queue pair lets the peer do only what some exposed region allows.
  void connect(const HlVerbsCard& peer);
  bool is_connected();

  bool post(hl::verbs::SendWr* requests);
  int poll(hl::verbs::Wc* completions, int most);

  // Returns at once if a completion may have come unannounced since the last poll. False if the
  // device has been reset or removed, which no completion reports.
  bool wait(std::chrono::microseconds longest);

 private:
  template <class Resource>
  using Owned = hl::verbs::Owned<Resource>;

  Owned<hl::verbs::Qp> create();
  hl::verbs::AhAttr address_of(const HlVerbsCard& peer) const;
  void change_state(hl::verbs::QpAttr attributes, int mask, const char* what);

  const hl::verbs::Port port_;
  const uint8_t gid_index_;
  const uint32_t depth_;
  uint32_t inline_bytes_ = 0;
  HlVerbsCard card_{};
  HlRegion dmabuf_range_{};
  int dmabuf_ = -1;
  bool armed_ = false;
  uint32_t peer_access_ = 0;
  alignas(8) uint8_t beacon_[8] = {};

  // Destroyed last to first, so all traffic has stopped before any memory is let go.
  const Owned<hl::verbs::Pd> domain_;
  const Owned<hl::verbs::CompChannel> announcements_;
  const Owned<hl::verbs::Cq> completions_;
  std::vector<Owned<hl::verbs::Mr>> regions_;
  const Owned<hl::verbs::Qp> pair_;
};
