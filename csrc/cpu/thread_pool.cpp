#include "cpu/thread_pool.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>

namespace hl::cpu {
namespace {

// Longer than the gaps within a step, and far shorter than a time slice.
constexpr std::chrono::microseconds kSpinTime{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

template <class Condition>
bool spin_until(Condition met) {
  constexpr int kLooksPerClockRead = 32;
  if (met()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kLooksPerClockRead; i++) {
      if (met()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

void sleep_while_equal(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(std::atomic<uint32_t>& word, uint32_t threads) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, threads, nullptr, nullptr, 0);
}

// Denormals take a slow path on many CPUs. Every thread treats them alike, so that a result does
// not depend on which one computed it.
void flush_denormals() {
#if defined(__x86_64__)
  constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x40;
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | kFlushToZero | kDenormalsAreZero);
#endif
}

uint64_t bounds_of(uint64_t next, uint64_t end) { return end << 32 | next; }

}  // namespace

ThreadPool::ThreadPool(uint32_t threads) : stretches_(threads) {
  flush_denormals();
  try {
    for (uint32_t thread = 1; thread < threads; thread++) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  wakeups_++;
  wake(wakeups_, INT_MAX);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::share(uint32_t tasks, const void* body, Call call) {
  if (tasks == 0) return;
  body_ = body;
  call_ = call;
  tasks_ = tasks;
  unfinished_.store(tasks, std::memory_order_relaxed);
  unclaimed_ = tasks;
  if (sleepers_ > 0) {
    wakeups_++;
    wake(wakeups_, tasks - 1);
  }

  take_tasks(0);
  if (spin_until([&] { return unfinished_ == 0; })) return;
  caller_sleeps_ = true;
  for (uint32_t left; (left = unfinished_) > 0;) sleep_while_equal(unfinished_, left);
  caller_sleeps_ = false;
}

void ThreadPool::take_tasks(uint32_t thread) {
  uint32_t finished = 0;
  for (int64_t ticket; (ticket = unclaimed_--) > 0; finished++) {
    call_(body_, tasks_ - uint32_t(ticket), thread);
  }
  if (finished > 0 && (unfinished_ -= finished) == 0 && caller_sleeps_) wake(unfinished_, 1);
}

void ThreadPool::deal(uint32_t tasks) {
  const uint64_t count = stretches_.size();
  for (uint64_t i = 0; i < count; i++) {
    stretches_[i].bounds.store(bounds_of(tasks * i / count, tasks * (i + 1) / count),
                               std::memory_order_relaxed);
  }
}

// Bounds never recur within a job, because a stretch keeps its first task until that is taken.
bool ThreadPool::take_from_stretches(uint32_t thread, uint32_t& task) {
  std::atomic<uint64_t>& own = stretches_[thread].bounds;
  for (uint64_t seen = own; (task = uint32_t(seen)) < seen >> 32;) {
    if (own.compare_exchange_weak(seen, seen + 1)) return true;
  }
  for (uint32_t i = 1; i < stretches_.size(); i++) {
    std::atomic<uint64_t>& other = stretches_[(thread + i) % stretches_.size()].bounds;
    for (uint64_t seen = other; uint32_t(seen) < seen >> 32;) {
      const uint32_t next = uint32_t(seen), end = uint32_t(seen >> 32);
      task = next + (end - next) / 2;
      if (!other.compare_exchange_weak(seen, bounds_of(next, task))) continue;
      own = bounds_of(task + 1, end);
      return true;
    }
  }
  return false;
}

void ThreadPool::work(uint32_t thread) {
  flush_denormals();
  while (!stopping_) {
    if (spin_until([&] { return unclaimed_ > 0; })) {
      take_tasks(thread);
      continue;
    }
    // Announced before the last look, so that `share` sees the sleeper or the sleeper sees the job.
    const uint32_t seen = wakeups_;
    sleepers_++;
    if (unclaimed_ <= 0 && !stopping_) sleep_while_equal(wakeups_, seen);
    sleepers_--;
  }
}

}  // namespace hl::cpu
