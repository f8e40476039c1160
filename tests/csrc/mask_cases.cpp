// What a late mask costs, and whom.
#include "rig.h"

namespace hl::test {

inline Job masked(Job job) {
  job.grammar = job.prompt[0];
  return job;
}

TEST(a_late_mask_costs_one_step_however_late_it_is) {
  Rig rig;
  Job job = masked(counting(1, 32, 1));  // its last token fills a block
  rig.a.withholds_masks = true;
  rig.a.submit(job);
  rig.step_until(
      [&] { return rig.s.seats.count && rig.s.seats.mask_is_late[rig.s.seats.by_age[0]]; });
  const uint64_t steps = rig.s.status.steps;
  for (int i = 0; i < 500; i++) rig.step();
  CHECK(rig.s.status.steps == steps && job.generated.empty() && !rig.cached(job, 1));

  rig.a.withholds_masks = false;
  rig.step();
  CHECK(job.reason == HL_END_LENGTH && rig.cached(job, 1));
  CHECK_EQ(rig.s.status.computed_tokens, job.prompt.size() + 1);
}

TEST(a_frontend_that_writes_no_masks_keeps_seats_from_others_only_for_a_while) {
  Rig rig;
  std::deque<Job> stalled;
  rig.a.withholds_masks = true;
  for (uint32_t i = 1; i <= rig.engine.config.seats; i++) {
    rig.a.submit(stalled.emplace_back(masked(counting(100 * i, 5, 3))));
  }
  rig.step_until([&] { return rig.s.seats.count == stalled.size(); });
  const uint64_t began_ns = rig.now_ns;
  CHECK_EQ(rig.run(counting(1, 5, 3)).reason, HL_END_LENGTH);
  CHECK(rig.now_ns - began_ns > rig.engine.config.mask_patience_ns);
  CHECK_EQ(stalled.back().times_returned, 1);

  rig.a.withholds_masks = false;
  for (const Job& job : stalled) rig.finish(job);
}

TEST(a_tag_that_the_last_frontend_left_is_not_taken_for_the_next_one_s) {
  Engine engine(roomy_config(), make_device(1));
  for (const bool withholds : {false, true}) {
    Job job = masked(counting(1 + withholds, 5, 1));  // with the same handle and position
    std::optional<Lease> lease;
    // Until the slot is in the same memory both times.
    for (engine.poll(0);
         (lease = engine.lease()) && lease->regions[0].base != engine.memory().device_slots[0];
         engine.poll(0)) {
      engine.give_back(*lease);
    }
    Frontend frontend(engine, *lease);
    frontend.withholds_masks = withholds;
    frontend.submit(job);
    for (int i = 0; i < 5; i++) {
      frontend.send();
      engine.poll(0);
      if (engine.plan(0)) engine.run_and_commit(0);
      frontend.receive();
    }
    CHECK_EQ(job.generated.size(), !withholds);
  }
}

}  // namespace hl::test
