// Threads that take tasks from a shared counter. One that finds none spins briefly and then
// sleeps, because the frontend needs the same cores.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace hl::cpu {

class ThreadPool {
 public:
  // The caller of `run` is thread 0.
  explicit ThreadPool(uint32_t threads);
  ~ThreadPool() { stop(); }

  uint32_t threads() const { return uint32_t(workers_.size() + 1); }
  // Counts the calls of `run`.
  uint64_t job() const { return job_; }

  // Calls body(task, thread) for each task, and returns when all have ended. It waits for tasks
  // and not for threads, so one that the system has put aside holds up only the task it took.
  template <class Body>
  void run(uint32_t tasks, const Body& body) {
    job_++;
    if (tasks == 1) return body(0u, 0u);
    share(tasks, &body, [](const void* erased, uint32_t task, uint32_t thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

  // Like `run`, but each thread goes through a stretch of consecutive tasks, so that a task can
  // prefetch for the next. A thread that has none left takes the later half of another's.
  template <class Body>
  void run_in_stretches(uint32_t tasks, const Body& body) {
    if (tasks <= threads()) return run(tasks, body);
    deal(tasks);
    run(threads(), [&](uint32_t, uint32_t thread) {
      for (uint32_t task; take_from_stretches(thread, task);) body(task, thread);
    });
  }

 private:
  // The next task in the low half, and the end in the high half.
  struct alignas(64) Stretch {
    std::atomic<uint64_t> bounds{0};
  };

  using Call = void (*)(const void* body, uint32_t task, uint32_t thread);

  void share(uint32_t tasks, const void* body, Call call);
  void take_tasks(uint32_t thread);
  void deal(uint32_t tasks);
  bool take_from_stretches(uint32_t thread, uint32_t& task);
  void work(uint32_t thread);
  void stop();

  // A thread reads the job only while it holds one of its tasks, which keeps the job in place.
  alignas(64) std::atomic<int64_t> unclaimed_{0};
  const void* body_ = nullptr;
  Call call_ = nullptr;
  uint32_t tasks_ = 0;
  uint64_t job_ = 0;

  alignas(64) std::atomic<uint32_t> unfinished_{0};
  std::atomic<bool> caller_sleeps_{false};

  alignas(64) std::atomic<uint32_t> wakeups_{0};
  std::atomic<uint32_t> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::vector<Stretch> stretches_;
  std::vector<std::thread> workers_;
};

}  // namespace hl::cpu
