// Steps a mover on a thread, and sleeps whenever it can.
#pragma once

#include <mutex>
#include <thread>

#include "fabric/mover/api.h"
#include "fabric/mover/mover.h"
#include "fabric/mover/pool_pages.h"

struct HlMoverThread {
  // Throws std::system_error if it cannot get its descriptors or its thread.
  explicit HlMoverThread(const HlMoverConfig& config);
  ~HlMoverThread();

  // Memory is registered, and idle endpoints are destroyed, on the caller's thread.
  void add_source(uint32_t node, const HlDirectoryLayout& layout, std::vector<hl::Port> ports);
  void remove_source(uint32_t node);
  std::vector<uint32_t> sources();

 private:
  using Clock = std::chrono::steady_clock;

  // An eventfd of its own, or none.
  class Bell {
   public:
    Bell();
    explicit Bell(int fd_to_copy);
    Bell(const Bell&) = delete;
    ~Bell();

    int fd() const { return fd_; }
    void ring() const;

   private:
    const int fd_;
  };

  std::unique_lock<std::mutex> take_turn();
  hl::Activity step();
  void run();
  bool wants_pages() const { return mover_.has_sources() && pages_.lead_is_short(); }
  Clock::time_point page_due_at() const;
  std::optional<Clock::duration> longest_sleep(const hl::Activity& activity) const;
  void sleep(std::optional<Clock::duration> longest) const;

  const Bell wakes_mover_, wakes_device_, sources_changed_;

  // The thread's own.
  Clock::time_point worked_at_;
  Clock::time_point rested_at_;  // from getting the last page ready
  hl::mover::PoolPages pages_;

  // A caller waits for `mutex_` while it holds the turnstile, so a busy thread cannot starve it.
  std::mutex turnstile_, mutex_;
  hl::Mover mover_;
  bool stopped_ = false;

  std::thread thread_;
};
