#include "mover_rig.h"

namespace hl::test::moving {

TEST(mover_lands_scattered_blocks_in_growing_counts) {
  Rig rig;
  for (uint32_t i = 0; i < 100; i++) rig.source.publish(i * 37 % kBlocks, i);
  rig.connect();
  rig.post(0, 1, 0, 100);
  rig.step_until([&] { return rig.report().landed > 0; });
  CHECK(rig.report().landed < 100 && !rig.report().ended);
  CHECK_EQ(rig.finish(), 100);
  CHECK_EQ(rig.figures.bytes, 100 * kBlockBytes);
  CHECK(rig.figures.busy_ns > 0 && rig.figures.busy_ns < rig.now_ns);
  const Activity idle = rig.step();
  CHECK(!idle.progressed && !idle.reported && !idle.reading && !idle.pause_ns);
}

TEST(mover_merges_neighbours_but_reads_no_sequence_in_a_transfer_that_may_tear) {
  Rig rig(64);
  rig.source.publish_in_order(40);
  const Wire& wire = rig.connect();
  rig.post(0, 1, 0, 40).blocks[39] = 50;
  CHECK_EQ(rig.finish(), 40);
  CHECK_EQ(wire.reads_of(HL_REGION_BLOCKS).size(), 2);
  for (const HlTransfer& read : wire.reads_of(HL_REGION_DIRECTORY)) {
    CHECK(read.bytes <= 128 || read.remote_offset >= rig.source.layout.names);
  }
}

TEST(mover_ends_short_at_a_missing_name_and_writes_nothing_after_it) {
  Rig rig;
  rig.source.publish_in_order(30);
  rig.source.directory.close(6, name_of(6));
  rig.connect();
  rig.post(0, 1, 0, 30);
  CHECK_EQ(rig.finish(), 6);
  CHECK(std::all_of(&rig.pool[6 * kBlockBytes], &rig.pool.back(), [](uint8_t b) { return !b; }));
  CHECK_EQ(rig.figures.rejected_blocks, 0);
}

// Whatever the source does to block 5 at whichever step, what lands is right.
TEST(mover_commits_no_block_that_is_evicted_reused_or_republished_during_a_pull) {
  for (int change = 0; change < 3; change++) {
    uint64_t rejected = 0;
    for (uint32_t steps = 0; steps < 6; steps++) {
      Rig rig;
      rig.source.publish_in_order(12);
      Wire& wire = rig.connect();
      rig.post(0, 1, 0, 12);
      rig.step(steps);
      rig.source.directory.close(5, name_of(5));
      rig.source.write(5, 99);
      if (change == 1) rig.source.publish(5, 99);
      if (change == 2) wire.serve(), rig.source.publish(5, 5);
      const uint32_t landed = rig.finish();
      CHECK(landed == 5 || landed == 12);
      rejected += rig.figures.rejected_blocks;
    }
    CHECK(rejected > 0);
  }
}

TEST(mover_trusts_no_hint) {
  for (const uint32_t pointed_at : {3u, 20u, kBlocks, 0xfffffffeu}) {
    Rig rig;
    rig.source.publish_in_order(4);
    rig.source.directory.label(kBlocks, name_of(2));  // an entry that is no block
    rig.source.directory.open_entry(kBlocks);
    rig.source.first_way(2) = way_for(name_of(2), pointed_at);
    rig.connect();
    rig.post(0, 1, 0, 4);
    CHECK_EQ(rig.finish(), 2);
    CHECK_EQ(rig.mover.sources().size(), 1);
  }
}

TEST(mover_takes_no_source_whose_layout_is_nonsense) {
  for (int fault = 0; fault < 3; fault++) {
    Rig rig;
    if (fault == 0) rig.source.layout.buckets = 0;
    if (fault == 1) rig.source.layout.sequences++;
    if (fault == 2) rig.source.layout.entries = 1;
    CHECK(rig.connect().destroyed && rig.mover.sources().empty());
  }
}

TEST(mover_ends_at_once_what_it_cannot_or_need_not_read) {
  Rig rig;
  rig.source.publish_in_order(4);
  const Wire& wire = rig.connect();
  rig.post(0, 2, 0, 4, true);
  rig.post(1, 1, 0, 4).order++;
  rig.post(2, 1, 0, 4).blocks[0] = kBlocks;
  CHECK(rig.step().reported && wire.posted.empty());
  for (uint32_t i = 0; i < 3; i++) CHECK(rig.report(i).ended && rig.report(i).landed == 0);
  rig.post(1, 1, 0, 4);
  CHECK_EQ(rig.finish(1), 4);
}

TEST(mover_stripes_and_waits_for_every_port_and_the_flush) {
  Rig rig;
  rig.source.publish_in_order(8);
  Wire &flusher = rig.wire_to({rig.region}), &second = rig.wire_to(rig.source.regions());
  const Wire& first = rig.connect(1, rig.source, &flusher, &second);
  CHECK(flusher.registered < kBlocks * kBlockBytes);
  second.held = flusher.held = true;
  rig.post(0, 1, 0, 8);
  rig.step_until_copying(second);
  CHECK_EQ(first.reads_of(HL_REGION_BLOCKS).at(0).bytes, 4 * kBlockBytes);
  CHECK_EQ(second.posted.at(0).bytes, 4 * kBlockBytes);
  const size_t posted = first.posted.size();
  rig.step(10);
  CHECK(first.posted.size() == posted && flusher.posted.empty());
  second.held = false;
  rig.step(10);
  CHECK(flusher.posted.size() == 1 && rig.report().landed == 0);
  flusher.held = false;
  CHECK_EQ(rig.finish(), 8);
}

// Each trip of this link brings what was posted before it began.
TEST(mover_keeps_a_slow_link_full_and_serves_pulls_in_turn) {
  Rig rig(1);
  rig.source.publish_in_order(kBlocks);
  Wire& wire = rig.connect();
  wire.held = true;
  rig.post(0, 1, 0, 120);
  for (uint32_t trip = 0; trip < 12; trip++, wire.serve()) {
    if (trip == 5) rig.post(31, 1, 120, 4);
    rig.step(3);
    if (trip < 2) continue;
    CHECK_EQ(wire.reads_of(HL_REGION_BLOCKS).size(), (trip - 1) * mover::kRoundsPerPhase);
  }
  CHECK(rig.report(31).ended && !rig.report(0).ended);
  CHECK_EQ(rig.finish(31), 4);
}

TEST(mover_ends_a_withdrawn_pull_only_when_its_reads_are_complete_and_flushed) {
  Rig rig;
  rig.source.publish_in_order(100);
  Wire& flusher = rig.wire_to({rig.region});
  Wire& wire = rig.connect(1, rig.source, &flusher);
  HlPull& pull = rig.post(0, 1, 0, 100);
  rig.step_until_copying(wire);
  const size_t copies = wire.reads_of(HL_REGION_BLOCKS).size();
  wire.held = flusher.held = true;
  pull.order++;
  for (Wire* awaited : {&wire, &flusher}) {
    rig.step(10);
    CHECK(!rig.report().ended);
    awaited->held = false;
  }
  CHECK_EQ(rig.finish(), 0);
  CHECK(wire.reads_of(HL_REGION_BLOCKS).size() == copies && !wire.destroyed);
}

TEST(mover_follows_a_source_with_back_off_until_it_is_withdrawn) {
  Rig rig;
  const Wire& wire = rig.connect();
  HlPull& pull = rig.post(0, 1, 0, 40, true);
  rig.step(1000);
  CHECK(wire.posted.size() < 4 * 1000 / 10);  // four names each time, in a tenth of the steps
  CHECK(!rig.report().ended && rig.figures.busy_ns == 0);
  rig.step_until([&] { return rig.step().pause_ns.has_value(); });

  rig.source.publish_in_order(22);
  rig.source.directory.close_entry(9);  // as if its way had come before its sequence
  rig.step(100);
  CHECK_EQ(rig.report().landed, 9);
  rig.source.directory.open_entry(9);
  rig.step(100);
  CHECK(rig.report().landed == 22 && !rig.report().ended);
  pull.order++;
  CHECK_EQ(rig.finish(), 22);
}

TEST(mover_destroys_a_silent_source_before_it_ends_its_pulls_and_serves_others_meanwhile) {
  Rig rig;
  rig.source.publish_in_order(20);
  Wire& silent = rig.connect();
  rig.connect(2, rig.source);
  rig.post(0, 1, 0, 10);
  rig.step_until_copying(silent);
  silent.held = true;
  rig.post(1, 2, 10, 10);
  CHECK_EQ(rig.finish(1), 10);
  rig.now_ns += 100 * kTimeoutNs;  // the host was stopped
  rig.step();
  CHECK(!silent.destroyed && !rig.report(0).ended);
  CHECK_EQ(rig.finish(0), 0);
  CHECK(silent.destroyed && rig.mover.sources() == std::vector<uint32_t>{2});
  CHECK_EQ(rig.figures.failed_connections, 1);
  CHECK(rig.figures.busy_ns < kTimeoutNs / 100);
}

TEST(mover_ends_the_pulls_of_a_source_that_fails_goes_or_is_replaced) {
  for (int fate = 0; fate < 3; fate++) {
    Rig rig;
    rig.source.publish_in_order(50);
    Wire& wire = rig.connect();
    rig.post(0, 1, 0, 50);
    rig.post(1, 1, 50, 4, true);
    rig.step_until([&] { return rig.report().landed > 0; });
    const uint32_t landed = rig.report().landed;
    if (fate == 0) wire.failure = HL_FABRIC_PEER_GONE;
    if (fate == 1) rig.mover.remove_source(1);
    if (fate == 2) rig.connect();
    rig.step();
    CHECK(wire.destroyed && rig.report(0).ended && rig.report(1).ended);
    CHECK_EQ(rig.finish(), landed);
    CHECK_EQ(rig.mover.sources().size(), fate == 2);
  }
}

}  // namespace hl::test::moving
