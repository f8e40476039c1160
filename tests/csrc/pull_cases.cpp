#include "pull_rig.h"

namespace hl::test {

TEST(pulled_blocks_count_as_cached_and_are_not_computed) {
  PullRig rig;
  rig.run(rig.source, counting(0, 160));
  rig.run(rig.to, counting(0, 33));
  const uint64_t before = rig.s.status.computed_tokens;
  CHECK_EQ(rig.run(rig.to, rig.pulling(counting(0, 160))).cached_tokens, 144);
  CHECK_EQ(rig.s.status.computed_tokens - before, 16);
  CHECK_EQ(rig.s.status.cache_hit_tokens, 144);
  CHECK_EQ(rig.s.load.pulled_blocks, 7);
  rig.settle();
}

TEST(a_prompt_whose_blocks_are_on_their_way_still_counts_as_short) {
  PullRig rig;
  Job job = counting(0, 160);
  rig.begin_copy(job);
  CHECK_EQ(rig.s.standing_of(rig.s.seats.by_age[0]).work, StepPacer::work(rig.s.config, 144, 16));
}

TEST(a_prefix_above_the_cap_comes_in_instalments) {
  PullRig rig(node_shape(64, 4));
  rig.run(rig.source, counting(0, 161));
  CHECK_EQ(rig.run(rig.to, rig.pulling(counting(0, 161))).cached_tokens, 160);
  CHECK_EQ(rig.s.load.pulls, 3);
}

TEST(a_prefix_longer_than_a_pull_comes_in_instalments) {
  constexpr uint32_t kBlocks = HL_PULL_BLOCKS + 2, kTokens = kBlocks * HL_BLOCK_TOKENS;
  NodeShape shape = node_shape(2 * kBlocks + 1, kBlocks);
  shape.config.max_length = shape.config.token_budget = shape.config.min_chunk = kTokens + 2;
  shape.config.slot.page_credits = 100;
  PullRig rig(shape);
  rig.run(rig.source, counting(0, kTokens + 1));
  CHECK_EQ(rig.run(rig.to, rig.pulling(counting(0, kTokens + 1))).cached_tokens, kTokens);
  CHECK_EQ(rig.s.load.pulls, 2);
}

TEST(requests_beyond_the_number_of_pulls_wait_for_one) {
  constexpr uint32_t kRequests = HL_MAX_PULLS + 2;
  NodeShape shape = node_shape(5 * kRequests, kRequests);
  shape.config.seats = shape.config.logit_budget = kRequests;
  shape.config.slot = {16384, 16384, kRequests, kRequests, 0, 0};
  PullRig rig(shape);
  std::vector<Job> jobs;
  for (uint32_t i = 0; i < kRequests; i++) {
    rig.run(rig.source, counting(100 * i, 17));
    jobs.push_back(rig.pulling(counting(100 * i, 17)));
  }
  for (Job& job : jobs) rig.to.submit(job);
  rig.step();
  CHECK(rig.s.seats.count == kRequests && rig.s.pulls.busy == HL_MAX_PULLS);
  for (const Job& job : jobs) {
    rig.finish(job);
    CHECK_EQ(job.cached_tokens, 16);
  }
}

TEST(requests_with_one_prefix_pull_it_once) {
  PullRig rig;
  rig.run(rig.source, counting(0, 81));
  std::vector<Job> choices(3, rig.pulling(counting(0, 81)));
  for (Job& job : choices) rig.to.submit(job);
  for (const Job& job : choices) {
    rig.finish(job);
    CHECK_EQ(job.cached_tokens, 80);
  }
  CHECK(rig.s.load.pulls == 1 && rig.s.load.pulled_blocks == 5);
}

TEST(a_follower_pulls_each_chunk_while_the_next_is_computed) {
  NodeShape shape = node_shape(64, 32);
  shape.config.token_budget = shape.config.min_chunk = 4;
  PullRig rig(shape);
  Job prefill = counting(0, 400, 0), job = rig.pulling(counting(0, 400), HL_KV_FOLLOWS);
  rig.source.submit(prefill);
  rig.to.submit(job);
  rig.step_until([&] { return rig.s.load.pulled_blocks > 0; });
  CHECK_EQ(rig.s.load.queued_tokens, 16);
  CHECK(rig.source.s.status.computed_tokens < 100);
  CHECK(rig.finish(job) > kPullTimeoutSteps);  // the deadline is on progress
  CHECK_EQ(job.cached_tokens, 384);
}

TEST(a_block_that_the_source_reuses_during_the_copy_is_a_miss) {
  PullRig rig(node_shape(12, 4));
  Job job = counting(0, 65);
  rig.begin_copy(job);
  for (uint32_t first : {1000, 2000}) rig.run(rig.source, counting(first, 127));
  rig.line.holds_blocks = false;
  rig.finish(job);
  CHECK(job.cached_tokens == 0 && rig.s.load.missed_pulls == 1);
  CHECK_EQ(rig.to.figures().rejected_blocks, 4);
  rig.settle();
}

TEST(a_delayed_copy_cannot_land_in_memory_that_was_reused_after_a_cancel) {
  PullRig rig(node_shape(12, 4));
  Job job = counting(0, 65), next = counting(1000, 100, 28);
  rig.begin_copy(job);
  rig.cancel(job);
  rig.to.submit(next);
  rig.step_until([&] { return rig.s.pool.available() == 0; });
  CHECK(rig.line.reading_blocks() && rig.s.pulls.reserved_blocks == 4);
  rig.line.holds_blocks = false;
  rig.finish(next);
  CHECK(!rig.line.reading_blocks() && rig.s.load.pulled_blocks == 0 && !rig.to.holds(job));
  CHECK_EQ(rig.s.status.preemptions, 0);
  rig.settle();
}

TEST(all_blocks_return_after_a_cancel_during_a_copy_and_the_sources_death) {
  for (const bool hangs_up : {true, false}) {
    PullRig rig;
    Job job = counting(0, 65);
    rig.begin_copy(job);
    rig.cancel(job);
    CHECK_EQ(rig.s.pool.available(), 60);
    rig.stopped = &rig.source;
    if (hangs_up) rig.line.cut();
    rig.settle();
    CHECK(!rig.line.open());
  }
}

TEST(nothing_stays_held_when_the_decode_side_refuses) {
  PullRig rig;
  rig.run(rig.source, counting(0, 100, 0));
  Job job = rig.pulling(counting(0, 100, 48 * HL_BLOCK_TOKENS - 99));  // too large by the cap
  job.refusal = HL_END_TOO_LARGE;
  rig.to.submit(job);
  rig.finish(job);
  check_all_free(rig.source.s);
  check_all_free(rig.s);
}

TEST(two_copies_whose_prefixes_fit_together_but_whose_prompts_do_not_both_end) {
  PullRig rig(node_shape(18, 8));
  Job jobs[] = {counting(0, 155, 5), counting(1000, 155, 5)};
  for (Job& job : jobs) rig.run(rig.source, counting(job.prompt[0], 65));
  for (Job& job : jobs) {
    job.source = {rig.source.id, 4};
    rig.to.submit(job);
  }
  for (const Job& job : jobs) {
    rig.finish(job);
    CHECK(job.reason == HL_END_LENGTH && job.cached_tokens == 64);
  }
  CHECK(rig.s.load.abandoned_pulls == 0 && rig.s.status.preemptions == 0);
  rig.settle();
}

TEST(a_frozen_mover_costs_one_deadline_however_many_wait_and_then_nothing) {
  PullRig rig(node_shape(64, 4));
  rig.to.frozen = true;
  Job jobs[] = {counting(0, 100), counting(1000, 100), counting(2000, 100)};
  for (Job& job : jobs) rig.to.submit(job = rig.pulling(job));
  const uint32_t steps = rig.finish(jobs[2]);
  CHECK(steps > kPullTimeoutSteps && steps < kPullTimeoutSteps + 10);
  rig.step_until([&] { return rig.s.pulls.mover_stalled; });
  rig.to.submit(jobs[0] = rig.pulling(counting(3000, 100)));
  CHECK(rig.finish(jobs[0]) < 5);
  CHECK_EQ(rig.s.pool.available(), 60);

  rig.to.frozen = false;
  rig.settle();
  rig.run(rig.source, counting(4000, 65));
  CHECK_EQ(rig.run(rig.to, rig.pulling(counting(4000, 65))).cached_tokens, 64);
}

TEST(the_oldest_request_takes_a_younger_ones_blocks_when_its_pull_is_abandoned) {
  PullRig rig(node_shape(14, 4));
  rig.to.frozen = true;
  Job oldest = rig.pulling(counting(0, 100)), younger = counting(1000, 40, 100);
  rig.to.submit(oldest);
  rig.to.submit(younger);
  rig.finish(oldest);
  CHECK(younger.reason == 0 && rig.s.status.preemptions == 1);
  rig.finish(younger);
  CHECK_EQ(younger.reason, HL_END_LENGTH);
}

TEST(a_paused_request_that_is_handed_back_during_a_copy_pulls_again) {
  NodeShape shape = node_shape(20, 4);
  shape.config.pull_timeout_ns *= 100;
  PullRig rig(shape);
  Job stream = counting(1000, 1, 250), job = counting(0, 200);
  rig.to.submit(stream);
  rig.deaf = &rig.to;
  rig.begin_copy(job);
  Frontend other(*rig.to.engine, *rig.to.engine->lease());
  rig.step_until([&] { return rig.s.connections[0].paused; });
  Job urgent = counting(2000, 100);
  rig.truth.learn(urgent, shape.config.vocab_size);
  other.submit(urgent);
  other.send();
  rig.step_until([&] { return rig.s.status.preemptions > 0; });
  CHECK(rig.line.reading_blocks() && rig.s.pulls.all[0].seat == kNone);

  rig.deaf = nullptr;
  rig.line.holds_blocks = false;
  rig.finish(job);
  CHECK(job.times_returned == 1 && job.cached_tokens == 192);
  rig.finish(stream);
  rig.settle();
}

}  // namespace hl::test
