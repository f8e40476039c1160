#include "rig.h"

namespace hl::test {
namespace {

// The chunks of a long prompt that arrives while another request streams.
std::vector<uint32_t> chunks_beside_a_stream(uint64_t ns_per_work) {
  Rig rig;
  rig.ns_per_work = ns_per_work;
  Job stream = counting(0, 16, 1000), prompt = counting(100, 2900);
  rig.a.submit(stream);
  rig.step();
  rig.b.submit(prompt);
  std::vector<uint32_t> chunks;
  while (!prompt.reason) {
    const uint64_t started_ns = rig.now_ns;
    rig.step();
    CHECK(rig.now_ns - started_ns <= rig.engine.config.step_target_ns);
    chunks.push_back(rig.s.batch.tokens - 1);
    CHECK_EQ(stream.generated.size(), 1 + chunks.size());
  }
  return chunks;
}

}  // namespace

TEST(chunks_follow_the_measured_step_time_and_the_context) {
  const auto fast = chunks_beside_a_stream(250), slow = chunks_beside_a_stream(1000);
  CHECK(slow[0] > 90 && fast[0] > 3 * slow[0]);
  CHECK(slow[0] > 3 * slow[slow.size() - 2]);
}

TEST(one_slow_step_shrinks_the_next_chunk_and_fast_ones_restore_it) {
  Rig rig;
  Job job = counting(0, 2900);
  rig.a.submit(job);
  rig.step_until([&] { return rig.s.batch.tokens == 512; });
  rig.ns_per_work = 100000;
  rig.step();
  rig.ns_per_work = 10;
  rig.step();
  CHECK_EQ(rig.s.batch.tokens, rig.engine.config.min_chunk);
  rig.step_until([&] { return rig.s.batch.tokens == 512; });
}

TEST(the_youngest_is_preempted_and_resumes) {
  Rig rig(with_blocks(6));
  Job jobs[] = {counting(0, 10, 80), counting(100, 10, 80), counting(200, 10, 80)};
  for (Job& job : jobs) rig.a.submit(job);
  rig.step_until([&] { return rig.s.status.preemptions == 1; });
  const auto resident = [&](uint32_t age) { return rig.s.seats.resident(rig.s.seats.by_age[age]); };
  CHECK(resident(0) && resident(1) && !resident(2));
  rig.finish(jobs[0]);
  CHECK_EQ(rig.s.status.steps, 80);
  rig.finish(jobs[2]);
  for (const Job& job : jobs) CHECK(job.generated.size() == 80 && job.times_returned == 0);
}

TEST(a_paused_request_gives_way_before_a_younger_one) {
  Rig rig(with_blocks(10));
  Job older = counting(0, 60, 90), younger = counting(100, 10, 140);
  older.sampling.logprobs = HL_MAX_TOP_LOGPROBS;
  rig.deaf = &rig.a;
  rig.a.submit(older);
  rig.step_until([&] { return rig.s.connections[0].paused; });
  const uint64_t before = rig.s.status.steps;
  rig.b.submit(younger);
  rig.finish(younger);
  CHECK_EQ(rig.s.status.steps - before, 140);
  CHECK_EQ(rig.s.status.preemptions, 1);
  rig.deaf = nullptr;
  rig.finish(older);
  CHECK(older.times_returned == 1 && older.generated.size() == 90);
}

TEST(what_can_never_fit_the_pool_is_refused_at_once) {
  Rig rig(with_blocks(4));
  Job too_large = counting(0, 60, 5), fitting = counting(0, 60, 4);
  too_large.refusal = HL_END_TOO_LARGE;
  rig.a.submit(too_large);
  rig.a.submit(fitting);
  rig.step();
  CHECK_EQ(too_large.reason, HL_END_TOO_LARGE);
  rig.finish(fitting);
  CHECK_EQ(fitting.reason, HL_END_LENGTH);
}

TEST(a_drain_refuses_new_requests_and_finishes_the_others) {
  Rig rig;
  Job running = counting(0, 10, 20);
  rig.a.submit(running);
  rig.step();
  rig.engine.drain();
  CHECK_EQ(rig.run(counting(0, 10)).reason, HL_END_DRAINING);
  rig.finish(running);
  CHECK_EQ(running.reason, HL_END_LENGTH);
}

}  // namespace hl::test
