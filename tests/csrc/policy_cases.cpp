#include "rig.h"

namespace hl::test {
namespace {

HlSchedulerConfig with_seats(uint32_t seats, uint32_t blocks = 256) {
  HlSchedulerConfig config = with_blocks(blocks);
  config.seats = seats;
  config.slot.request_credits = 16;
  config.slot.page_credits = 64;
  config.slot.event_ring_bytes = 4096;
  return config;
}

Job ranked(Job job, int32_t priority, uint32_t account = 0) {
  job.priority = priority;
  job.account = account;
  return job;
}

// Their indexes in the order in which they end, when all arrive at once.
std::vector<uint32_t> order_of(Rig& rig, std::vector<Job> jobs) {
  std::vector<uint32_t> order;
  for (Job& job : jobs) rig.a.submit(job);
  rig.step_until([&] {
    for (uint32_t i = 0; i < jobs.size(); i++) {
      if (jobs[i].reason && !std::count(order.begin(), order.end(), i)) order.push_back(i);
    }
    return order.size() == jobs.size();
  });
  return order;
}

// One seat, so that they run one after the other. Its step time has been measured.
std::vector<uint32_t> order_in_one_seat(std::vector<Job> jobs, bool by_priority = true) {
  HlSchedulerConfig config = with_seats(1);
  if (!by_priority) config.priority_patience_ns = 0;
  Rig rig(config);
  rig.run(counting(9000, 100));
  return order_of(rig, std::move(jobs));
}

using Order = std::vector<uint32_t>;

// Streams that take every seat.
std::vector<Job> fill_seats(Rig& rig, std::vector<Job> streams) {
  for (Job& job : streams) rig.a.submit(job);
  rig.step_until([&] { return rig.s.batch.decodes == streams.size(); });
  return streams;
}

}  // namespace

TEST(priority_comes_before_length_and_length_before_arrival) {
  const std::vector<Job> jobs = {ranked(counting(0, 20), INT32_MAX), ranked(counting(100, 400), 0),
                                 ranked(counting(600, 20, 30), 0), ranked(counting(700, 20), 0),
                                 ranked(counting(800, 400), INT32_MIN)};
  CHECK(order_in_one_seat(jobs) == Order{4, 2, 3, 1, 0});
  CHECK(order_in_one_seat(jobs, false) == Order{0, 1, 2, 3, 4});
}

TEST(priority_gains_nothing_over_another_tenant) {
  const auto of = [](uint32_t account, uint32_t first) {
    return ranked(counting(first, 20), account == 1 ? -100 : 100, account);
  };
  const std::vector<Job> jobs = {of(1, 0), of(1, 100), of(1, 200), of(2, 300), of(2, 400)};
  CHECK(order_in_one_seat(jobs) == Order{0, 3, 1, 4, 2});
}

TEST(a_tenant_that_sends_one_request_at_a_time_keeps_its_lead) {
  Rig rig(with_seats(1));
  std::vector<Job> small(8, ranked(counting(0, 15), 0, 1));
  Job large = ranked(counting(100, 100), 0, 2), next = ranked(counting(300, 100), 0, 2);
  rig.b.submit(large);
  rig.b.send();
  rig.engine.poll(rig.now_ns);
  for (Job& job : small) rig.a.submit(job);
  rig.finish(large);
  rig.b.submit(next);
  rig.finish(next);
  CHECK(small[6].reason != 0 && small[7].reason == 0);
}

TEST(a_prompt_that_is_mostly_cached_counts_as_short) {
  Rig rig(with_seats(1));
  rig.run(counting(0, 2000));
  Job next_turn = counting(0, 2010);
  next_turn.stop_ids = {49999};  // so that names lie across the ends of pages
  CHECK(order_of(rig, {counting(5000, 200), next_turn}) == Order{1, 0});
}

TEST(a_short_prompt_overtakes_a_prefill_that_still_advances) {
  Rig rig(with_seats(4));
  rig.ns_per_work = 1000;
  Job long_one = counting(0, 2900), short_one = counting(5000, 30);
  rig.a.submit(long_one);
  rig.step();
  rig.step();
  rig.b.submit(short_one);
  rig.step();
  CHECK(short_one.reason != 0 && long_one.reason == 0 && rig.s.batch.sequences == 2);
  CHECK(rig.s.pacer.planned_work * rig.ns_per_work <= rig.engine.config.step_target_ns);
  rig.finish(long_one);
}

TEST(an_urgent_request_takes_the_seat_of_the_least_urgent_but_never_the_oldest) {
  Rig rig(with_seats(4));
  rig.ns_per_work = 1000;
  const auto streams = fill_seats(rig, {ranked(counting(0, 10, 50), 9)});
  std::vector<Job> later = {ranked(counting(100, 10, 50), 5), ranked(counting(200, 10, 50), 1),
                            ranked(counting(300, 10, 50), 1)};
  for (Job& job : later) rig.a.submit(job);
  rig.step();
  Job urgent = ranked(counting(400, 10), 0), equal = ranked(counting(500, 12), 5);
  rig.b.submit(equal);
  rig.step();
  CHECK_EQ(rig.s.status.preemptions, 0);
  rig.b.submit(urgent);
  rig.step();
  CHECK(urgent.reason != 0 && later[0].times_returned == 1);
  rig.step();
  CHECK_EQ(rig.s.batch.sequences, 4);
  CHECK_EQ(equal.reason, 0);  // the one that was handed back has kept its age
  for (const Job* job : {&equal, &later[0]}) rig.finish(*job);
  CHECK_EQ(streams[0].reason, HL_END_LENGTH);
  CHECK(rig.s.status.preemptions == 1 && later[0].generated.size() == 50);
}

TEST(another_tenant_gets_seats_that_a_flood_holds_until_both_have_a_share) {
  Rig rig(with_seats(4));
  const auto floods = fill_seats(rig, std::vector<Job>(4, ranked(counting(0, 10, 200), -9, 1)));
  std::vector<Job> others(4, ranked(counting(100, 10, 100), 9, 2));
  for (Job& job : others) rig.b.submit(job);
  rig.step();
  CHECK_EQ(others[0].generated.size(), 1);
  rig.finish(others[0]);
  CHECK(others[1].generated.size() > 80 && others[2].generated.empty());
  CHECK(floods[1].times_returned == 0 && floods[2].times_returned == 1);
  CHECK_EQ(rig.s.status.preemptions, 2);
}

TEST(a_draining_engine_hands_no_request_back_for_another) {
  Rig rig(with_seats(2));
  const auto streams = fill_seats(rig, std::vector<Job>(2, counting(0, 10, 20)));
  Job urgent = ranked(counting(100, 10), -1);
  rig.b.submit(urgent);
  rig.b.send();
  rig.engine.poll(rig.now_ns);
  rig.engine.drain();
  rig.finish(urgent);
  for (const Job& job : streams) CHECK_EQ(job.reason, HL_END_LENGTH);
}

TEST(an_urgent_request_or_another_tenants_takes_blocks_that_are_all_held) {
  for (const Job& kind : {ranked(counting(900, 40), -1), ranked(counting(900, 40), 9, 2)}) {
    Rig rig(with_seats(4, 17));
    const auto streams =
        fill_seats(rig, {counting(0, 66, 12), counting(100, 66, 12), counting(200, 66, 12)});
    Job claimant = kind;
    rig.b.submit(claimant);
    rig.step();
    rig.step();
    CHECK(claimant.reason != 0 && rig.s.status.preemptions == 1);
    CHECK(streams[1].generated.size() > streams[2].generated.size());
    rig.finish(streams[2]);
  }
}

TEST(blocks_that_are_taken_for_a_request_go_to_it_though_it_is_the_younger_of_equals) {
  Rig rig(with_seats(4, 19));
  const auto streams =
      fill_seats(rig, {counting(0, 66, 12), counting(100, 66, 12), counting(200, 66, 12)});
  rig.run(ranked(counting(800, 15), 0, 2));  // which leaves both tenants at the floor
  Job claimant = ranked(counting(900, 40), 0, 2);
  rig.step();
  rig.b.submit(claimant);
  rig.step_until([&] { return rig.s.status.preemptions > 0; });
  CHECK(claimant.reason != 0);
  rig.finish(streams[2]);
  CHECK_EQ(rig.s.status.preemptions, 1);
}

TEST(out_of_blocks_the_tenant_that_holds_most_gives_way_and_not_the_youngest) {
  Rig rig(with_seats(4, 9));
  const auto streams = fill_seats(
      rig, {counting(0, 10, 60), counting(100, 10, 60), ranked(counting(200, 10, 60), 9, 2)});
  rig.step_until([&] { return rig.s.status.preemptions == 1; });
  const auto resident = [&](uint32_t age) { return rig.s.seats.resident(rig.s.seats.by_age[age]); };
  CHECK(resident(0) && !resident(1) && resident(2));
  rig.finish(streams[1]);
}

TEST(a_request_that_better_priorities_keep_back_is_raised_after_the_patience) {
  Rig rig(with_seats(1));
  rig.ns_per_work = 1000;
  Job meek = ranked(counting(0, 10), 100);
  std::deque<Job> urgent;
  const uint64_t arrived_ns = rig.now_ns, patience_ns = rig.engine.config.priority_patience_ns;
  rig.a.submit(meek);
  rig.step_until([&] {
    rig.b.submit(urgent.emplace_back(counting(100, 10)));
    return meek.reason != 0;
  });
  CHECK(rig.now_ns - arrived_ns > patience_ns && rig.now_ns - arrived_ns < patience_ns * 11 / 10);
}

TEST(ever_better_priorities_keep_no_request_back_for_good) {
  Rig rig(with_seats(1));
  rig.ns_per_work = 1000;
  Job running = counting(0, 10, 2500), meek = counting(100, 10);
  std::deque<Job> urgent;
  rig.a.submit(running);
  rig.a.submit(meek);
  // The seat is taken whenever the patience runs out, and the newest always outranks the others.
  rig.step_until([&] {
    if (!urgent.empty() && !urgent.back().reason) rig.b.cancel(urgent.back());
    rig.b.submit(urgent.emplace_back(ranked(counting(200, 10), -1 - int32_t(urgent.size()))));
    return running.reason != 0;
  });
  rig.step();
  CHECK(meek.reason != 0);
}

}  // namespace hl::test
