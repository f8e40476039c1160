// Does a channel's transfers on a thread, for fabrics on which they take time and nothing announces
// events. So the frontend's event loop neither polls nor waits for a slow or dead link.
#pragma once

#include <condition_variable>
#include <map>
#include <thread>
#include <vector>

#include "fabric/channel.h"

namespace hl {

// Its functions stand in for the channel's, and are for one thread. A failure shows in `receive`.
class Courier {
 public:
  // Writes to the eventfd when `receive` has news, or the ring has room that `stage` lacked.
  Courier(Channel& channel, int doorbell_fd);
  ~Courier();

  int stage(const void* record);
  int flush();
  // It takes the place of any that still waits for the same mask slot.
  int write_mask(const HlMask& mask);
  int receive(HlReceived& received);
  // The last intact page, which is about kStatusPeriod old at most.
  int read_status(HlStatus& status);

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kStatusPeriod{250};

  struct WaitingMask {
    HlMask mask;
    std::vector<uint8_t> bits;
  };
  using WaitingMasks = std::map<uint32_t, WaitingMask>;  // by mask slot

  void run();
  int make_round(uint64_t head, const WaitingMasks& masks, bool has_room);
  int refresh_status();
  void deliver(const HlReceived& received);
  Clock::duration pause(Clock::duration last_round) const;

  Channel& channel_;
  const int doorbell_;

  // The caller's.
  uint64_t staged_requests_ = 0;
  std::vector<uint8_t> taken_;

  // The thread's.
  uint64_t finals_ = 0;
  Clock::time_point active_at_, status_due_;

  std::mutex mutex_;  // for all below, and never held during a transfer
  std::condition_variable wake_;
  uint64_t head_ = 0, requests_ = 0;  // as of the last flush
  uint64_t tail_when_full_ = kNotFull;
  WaitingMasks masks_;
  std::vector<uint8_t> events_;
  uint32_t slot_state_ = HL_SLOT_UNSEEN;
  bool unreadable_ = false, has_status_ = false, stopped_ = false;
  HlStatus status_{};
  int failure_ = 0;
  static constexpr uint64_t kNotFull = ~uint64_t(0);

  std::thread thread_;
};

}  // namespace hl
