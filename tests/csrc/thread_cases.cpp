// Real threads on plain memory, so that TSan sees any order that is missing.
#include <atomic>
#include <thread>

#include "cpu/thread_pool.h"
#include "fabric/heartbeat.h"
#include "rig.h"

namespace hl::test {

TEST(a_frontend_and_a_device_exchange_records_from_two_threads) {
  HlSchedulerConfig config = with_blocks(12);
  config.slot.command_ring_bytes = 1024;
  Engine engine(config, make_device(1));
  Frontend frontend(engine, *engine.lease(), largest_part(config.slot));
  const Heartbeat heartbeat(frontend.link.channel, std::chrono::milliseconds(1));
  std::atomic<bool> done{false};
  std::thread device([&] {
    while (!done.load(std::memory_order_relaxed)) {
      engine.poll(0);
      engine.plan(0) ? engine.run_and_commit(0) : std::this_thread::yield();
    }
  });

  Random random(1);
  std::deque<Job> jobs;
  for (int i = 0; i < 200; i++)
    frontend.submit(jobs.emplace_back(draw_job(random, config, nullptr)));
  for (HlStatus status; !frontend.jobs().empty(); std::this_thread::yield()) {
    frontend.send();
    frontend.receive();
    if (frontend.link.channel.read_status(status)) CHECK_EQ(status.total_blocks, config.blocks);
  }
  done = true;
  device.join();
  check_all_free(engine.state());
  CHECK(engine.state().connections[0].event_head > 10 * config.slot.event_ring_bytes);
}

TEST(the_thread_pool_runs_each_task_once_and_before_it_returns) {
  constexpr std::chrono::microseconds kLongerThanASpin{500};
  for (const uint32_t threads : {1, 2, 5}) {
    cpu::ThreadPool pool(threads);
    std::vector<uint32_t> runs(40), runs_by_thread(threads);
    uint32_t total = 0;
    for (uint32_t round = 0; round < 400; round++) {
      const uint32_t tasks = round % runs.size();
      std::fill(runs.begin(), runs.end(), 0);
      if (round % 7 == 0) std::this_thread::sleep_for(kLongerThanASpin);
      const auto body = [&](uint32_t task, uint32_t thread) {
        if (round % 5 == 0 && task < 2) std::this_thread::sleep_for(kLongerThanASpin * (task + 1));
        runs.at(task)++;
        runs_by_thread.at(thread)++;
      };
      round % 3 == 0 ? pool.run(tasks, body) : pool.run_in_stretches(tasks, body);
      for (uint32_t task = 0; task < runs.size(); task++) CHECK_EQ(runs[task], task < tasks);
      total += tasks;
    }
    CHECK_EQ(runs_by_thread[0] < total, threads > 1);
  }
}

TEST(a_thread_that_is_held_up_loses_the_rest_of_its_stretch_to_the_others) {
  constexpr uint32_t kTasks = 64;
  cpu::ThreadPool pool(2);
  for (const uint32_t held_up : {0u, kTasks / 2}) {
    std::atomic<uint32_t> ended{0};
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    bool others_ended = false;
    pool.run_in_stretches(kTasks, [&](uint32_t task, uint32_t) {
      while (task == held_up && !(others_ended = ended == kTasks - 1) &&
             std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
      }
      ended++;
    });
    CHECK(others_ended);
  }
}

}  // namespace hl::test
