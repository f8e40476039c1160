// A frontend's end of one connection: it writes commands and reads events, one-sidedly.
#pragma once

#include <memory>
#include <mutex>

#include "fabric/endpoint.h"
#include "ring/ring.h"

namespace hl {

// Any thread may call `beat`; the rest is for one thread. Negative results are HL_FABRIC_ codes.
class Channel {
 public:
  Channel(std::unique_ptr<HlEndpoint> endpoint, const HlSlotShape& shape, uint64_t epoch);

  // Queues a record for the next flush. Returns 0 if the ring has no room for it yet. Other
  // records leave room for one cancel of each request.
  int stage(const void* record);

  // One WRITE for the staged records (two if they wrap), then one for the counter.
  int flush();

  // One READ for the counters and one for any records (two if they wrap), which it acknowledges.
  int receive(HlReceived& received);

  // Returns 0 if the page was caught half-written.
  int read_status(HlStatus& status);

  // Returns how many entries from `first` on were intact. Fewer than asked for below the log's
  // head means that the log has overwritten them.
  int read_block_log(uint64_t first, uint32_t count, HlBlockLogEntry* entries);

  int beat();

 private:
  static constexpr uint32_t kLogEntriesPerRead = 256;

  // The local ends of all transfers but those of the rings.
  struct Staging {
    HlSlotHeader header;
    uint64_t status[kStatusWords];
    HlBlockLogEntry block_log[kLogEntriesPerRead];
  };

  HlTransfer header_words(uint32_t direction, const uint64_t& first, uint32_t count) const;
  int transfer(const HlTransfer* batch, uint32_t count, bool wake_device = false);
  int fetch_events(uint32_t bytes);
  uint32_t intact_prefix(uint32_t bytes) const;

  const HlSlotShape shape_;
  const uint64_t epoch_;
  Staging staging_{};
  std::unique_ptr<uint64_t[]> commands_;  // a mirror of the command ring
  std::unique_ptr<uint64_t[]> events_;    // unwrapped, from the event tail on
  uint64_t staged_head_ = 0, command_tail_ = 0;

  std::mutex endpoint_mutex_;
  std::unique_ptr<HlEndpoint> endpoint_;  // after the memory that it has registered
  uint32_t staging_region_, commands_region_, events_region_;
};

}  // namespace hl
