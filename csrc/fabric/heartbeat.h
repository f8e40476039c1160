// Beats for a channel from a native thread, which Python's GIL cannot stall.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "fabric/channel.h"

namespace hl {

class Heartbeat {
 public:
  Heartbeat(Channel& channel, std::chrono::milliseconds period)
      : thread_([this, &channel, period] {
          std::unique_lock<std::mutex> lock(mutex_);
          while (channel.beat() == 0 && !wake_.wait_for(lock, period, [&] { return stopped_; })) {
          }
        }) {}

  ~Heartbeat() {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      stopped_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace hl
