// How the CPU device waits when it has nothing to do.
#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>

#include "cpu/launch.h"
#include "scheduler/late_masks.h"

namespace hl::cpu {

// It sleeps on the doorbell. An RDMA WRITE rings none, so while such a peer is connected it also
// looks at the command counters and late masks, less often the longer it has been idle.
class Idler {
 public:
  Idler(const HlCpuLaunch& launch, const State& state)
      : doorbell_(launch.doorbell_fd), state_(state) {}

  void note_work() { worked_at_ = Clock::now(); }

  void wait() const {
    const auto start = Clock::now();
    if (load_counter(&state_.control->polled_leases) == 0) return void(rung_within(kLongestWait));
    const Clock::duration pause =
        std::clamp<Clock::duration>((start - worked_at_) / 16, kShortestPause, kLongestPause);
    while (!rung_within(pause) && !frontend_has_written() && Clock::now() < start + kLongestWait) {
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  // This keeps the status page's heartbeat going.
  static constexpr std::chrono::milliseconds kLongestWait{50};
  static constexpr std::chrono::microseconds kShortestPause{50}, kLongestPause{2000};

  bool rung_within(std::chrono::nanoseconds time) const {
    pollfd doorbell{doorbell_, POLLIN, 0};
    const timespec limit{0, time.count()};
    eventfd_t rings;
    return ppoll(&doorbell, 1, &limit, nullptr) > 0 && eventfd_read(doorbell_, &rings) == 0;
  }

  bool frontend_has_written() const {
    for (uint32_t i = 0; i < state_.config.connections; i++) {
      const Connection& connection = state_.connections[i];
      const HlFrontendWords& words = connection.slot->frontend;
      if (connection.open() && (load_counter(&words.command_head) != connection.command_tail ||
                                load_counter(&words.event_tail) != connection.event_tail)) {
        return true;
      }
    }
    const Seats& seats = state_.seats;
    return std::any_of(seats.by_age, seats.by_age + seats.count,
                       [&](uint32_t seat) { return late_mask_has_come(seats, seat); });
  }

  const int doorbell_;
  const State& state_;
  Clock::time_point worked_at_ = Clock::now();
};

}  // namespace hl::cpu
