#include "rig.h"

namespace hl::test {

TEST(eviction_takes_the_least_recently_used_tail_first) {
  Rig rig(with_blocks(7));
  const Job reused = rig.run(counting(0, 49)), unused = rig.run(counting(100, 49));
  CHECK_EQ(rig.run(counting(0, 49)).cached_tokens, 48);
  for (uint32_t evicted = 1; evicted <= 6; evicted++) {
    rig.run(counting(1000 * evicted, 17));
    for (uint32_t block = 0; block < 3; block++) {
      CHECK_EQ(rig.cached(unused, block), block + evicted < 3);
      CHECK_EQ(rig.cached(reused, block), block + evicted < 6);
    }
  }
}

TEST(a_recomputed_block_keeps_its_cached_twin_from_eviction) {
  Rig rig(with_blocks(6));
  rig.run(counting(0, 32));
  const Job again = rig.run(counting(0, 32, 18));
  rig.run(counting(100, 64));
  CHECK(rig.cached(again, 0) && rig.cached(again, 1) && !rig.cached(again, 2));
}

TEST(after_a_cancel_in_prefill_only_written_blocks_hit) {
  HlSchedulerConfig config = roomy_config();
  config.token_budget = config.min_chunk = 20;
  Rig rig(config);
  Job job = counting(0, 100);
  rig.a.submit(job);
  rig.step_until([&] { return rig.s.status.computed_tokens == 60; });
  rig.a.cancel(job);
  rig.finish(job);
  CHECK_EQ(job.reason, HL_END_CANCELLED);
  check_all_free(rig.s);
  CHECK_EQ(rig.run(counting(0, 100)).cached_tokens, 48);
}

TEST(the_last_prompt_token_is_always_computed) {
  Rig rig;
  rig.run(counting(0, 64));
  CHECK_EQ(rig.run(counting(0, 48)).cached_tokens, 32);
  const uint64_t before = rig.s.status.computed_tokens;
  CHECK_EQ(rig.run(counting(0, 49)).cached_tokens, 48);
  CHECK_EQ(rig.s.status.computed_tokens - before, 1);
}

TEST(scoring_reads_nothing_from_the_cache) {
  Rig rig;
  rig.run(counting(0, 50));
  Job job = counting(0, 50, 0);
  job.scores_prompt = true;
  job = rig.run(job);
  CHECK(job.cached_tokens == 0 && job.scored == 49 && job.generated.empty());
}

TEST(generated_blocks_hit_on_the_next_turn) {
  Rig rig;
  Job next;
  next.prompt = rig.run(counting(0, 10, 60)).known_tokens();
  CHECK_EQ(rig.run(next).cached_tokens, 64);
}

TEST(tenants_hit_only_their_own_blocks) {
  Rig rig;
  Job other = counting(0, 40);
  other.tenant = {1, 0};
  rig.run(counting(0, 40));
  CHECK_EQ(rig.run(other).cached_tokens, 0);
  CHECK_EQ(rig.run(other).cached_tokens, 32);
}

TEST(a_reader_notices_that_the_block_log_has_lapped_it) {
  Rig rig;
  for (uint32_t i = 0; rig.s.pool.log.head < HL_BLOCK_LOG_ENTRIES + 100; i++) {
    rig.run(counting(i, 2000));
  }
  const uint64_t oldest = rig.s.pool.log.head - HL_BLOCK_LOG_ENTRIES;
  for (uint64_t at = oldest - 1; at <= rig.s.pool.log.head; at++) {
    const HlBlockLogEntry& entry = rig.s.pool.log.entries[at % HL_BLOCK_LOG_ENTRIES];
    const bool intact = entry.checksum == block_log_checksum(at, entry.change, entry.name);
    CHECK_EQ(intact, at >= oldest && at < rig.s.pool.log.head);
  }
}

}  // namespace hl::test
