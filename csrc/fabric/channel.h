// A frontend's end of one connection: it writes commands and reads events, one-sidedly.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "fabric/channel_api.h"
#include "fabric/endpoint.h"
#include "fabric/mask_stage.h"
#include "ring/ring.h"

namespace hl {

// One thread stages, and one, which may be another, flushes, writes masks, receives and reads the
// status. Each other function may have a thread of its own. Negative results are HL_FABRIC_ codes,
// and final.
class Channel {
 public:
  Channel(std::unique_ptr<HlEndpoint> endpoint, const HlSlotShape& shape, uint64_t epoch);

  const HlSlotShape& shape() const { return shape_; }

  // Writes a pattern into the command ring and reads it back. Only before anything is staged.
  int probe(uint32_t bytes);

  // Queues a record for the next flush. Returns 0 if the ring has no room for it yet. Other
  // records leave room for one cancel of each request.
  int stage(const void* record);

  // For memory whose device may see WRITEs out of order: each flush then has a READ, which must
  // complete, between the records and the counter, and so have masks and their tags. Only before
  // the first flush.
  void order_by_reads() { orders_by_reads_ = true; }

  uint64_t staged_head() const { return staged_head_; }
  uint64_t command_tail() const { return command_tail_; }

  // One WRITE for the staged records (two if they wrap), then one for the counter. It does not
  // wait.
  int flush() { return flush_to(staged_head_); }
  int flush_to(uint64_t staged_head);

  // Copies the masks, and WRITEs their bits and then their tags. It waits only for earlier masks,
  // if those are still on their way.
  int write_masks(const HlMask* masks, uint32_t count);
  int write_mask(const HlMask& mask) { return write_masks(&mask, 1); }

  // One READ for the counters and one for any records (two if they wrap), which it acknowledges.
  int receive(HlReceived& received);

  // Returns 0 if the page was caught half-written.
  int read_status(HlStatus& status);

  int beat();

  HlTraffic traffic() const { return {reads_, writes_, bytes_read_, bytes_written_}; }

  // Makes every wait, now and later, end as if it had timed out.
  void interrupt() { interrupted_ = true; }

  // Tells the device to close the slot now, if the fabric still works. Nothing may follow.
  void say_farewell();

 private:
  // The local ends of all transfers but those of the rings.
  struct Staging {
    HlSlotHeader header;
    uint64_t status[kStatusWords];
    uint64_t discarded;
    uint64_t probe[HL_MAX_PROBE_BYTES / kWordBytes];
  };

  HlTransfer header_words(uint32_t direction, const uint64_t& first, uint32_t count) const;
  HlTransfer ordering_read(uint64_t offset) const;
  int64_t post(const HlTransfer* batch, uint32_t count);
  int tell_device(const HlTransfer* batch, uint32_t count, bool wake);
  int transfer(const HlTransfer* batch, uint32_t count);
  int await(int64_t batch);
  int fetch_events(uint32_t bytes);
  uint32_t intact_prefix(uint32_t bytes) const;

  const HlSlotShape shape_;
  const uint64_t epoch_;
  Staging staging_{};
  std::unique_ptr<uint64_t[]> commands_;  // a mirror of the command ring
  std::unique_ptr<uint64_t[]> events_;    // unwrapped, from the event tail on
  MaskStage masks_;
  int64_t masks_batch_ = 0;  // the last that took its bytes from the stage
  bool orders_by_reads_ = false;
  uint64_t staged_head_ = 0;
  std::atomic<uint64_t> command_tail_{0};
  std::atomic<uint64_t> reads_{0}, writes_{0}, bytes_read_{0}, bytes_written_{0};
  std::atomic<bool> interrupted_{false};

  std::mutex endpoint_mutex_;
  int failure_ = 0;
  std::unique_ptr<HlEndpoint> endpoint_;  // after the memory that it has registered
  uint32_t staging_region_, commands_region_, events_region_, masks_region_;
};

}  // namespace hl
