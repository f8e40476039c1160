#include <signal.h>
#include <sys/mman.h>

#include <cstring>

#include "ring/ordering.h"
#include "tcp_rig.h"

namespace hl::test::over_tcp {

// Posts random batches without waiting, and does the same to a model of both ends' memory.
void run_against_model(uint64_t seed, Sockets sockets) {
  constexpr uint32_t kBytes = 1 << 20, kLargest = 20'000, kContested = 2 * kLargest;
  Random random(seed);
  Joined link(kBytes, sockets);
  for (uint8_t& byte : link.near.memory) byte = uint8_t(random.next());
  Bytes local = link.near.memory, remote(kBytes);

  int64_t posted = 0, completed = 0;
  for (uint64_t unused = 0; unused + 8 * kLargest <= kBytes;) {
    std::vector<HlTransfer> batch(random.below(8));
    for (HlTransfer& transfer : batch) {
      const uint32_t most = random.among({0, 16, 70, 140, 4200, kLargest});
      const uint32_t mask = random.among({~0u, ~7u});
      const uint32_t bytes = random.between(0, most) & mask;
      const uint32_t at = random.between(0, kContested - bytes) & mask;
      if (random.one_in(2)) {
        transfer = {HL_READ, 0, unused, random.among({kWritable, kReadOnly}), at, bytes};
        memcpy(&local[unused], &remote[at], bytes);
      } else {
        transfer = {HL_WRITE, 0, unused, kWritable, at, bytes};
        memcpy(&remote[at], &local[unused], bytes);
      }
      unused += bytes;
    }
    CHECK_EQ(link.near.post(batch), ++posted);
    if (random.one_in(2)) continue;

    const int64_t before = completed;
    completed = random.one_in(8) ? link.near.complete(posted) : link.near.endpoint.poll();
    CHECK(before <= completed && completed <= posted);
  }
  CHECK_EQ(link.near.complete(posted), posted);
  CHECK(link.near.memory == local);
  CHECK(link.far.revoke() == remote);
}

TEST(tcp_transfers_match_a_model_however_the_stream_is_cut) {
  for (uint64_t seed = 0; seed < 3; seed++) {
    run_against_model(seed, loopback());
    run_against_model(seed + 100, unix_pair(kTinyBuffers));
    const Shredder shredder(seed);
    run_against_model(seed + 200, shredder.ends());
  }
}

TEST(tcp_does_not_deadlock_when_both_directions_are_full) {
  constexpr uint64_t kEach = kMoreThanSocketsHold;
  Joined link(4 * kEach);
  CHECK_EQ(link.near.perform({mirrored(HL_READ, 0, kEach), mirrored(HL_WRITE, kEach, kEach),
                              mirrored(HL_READ, 2 * kEach, kEach),
                              mirrored(HL_WRITE, 3 * kEach, kEach)}),
           1);
  CHECK(link.far.revoke() == link.near.memory);
}

TEST(tcp_copies_a_small_write_when_it_is_posted) {
  constexpr uint64_t kAt = kMoreThanSocketsHold, kBytes = kAt + HL_COPIED_WRITE_BYTES;
  const Sockets sockets = loopback();
  Active near(sockets.near, kBytes);
  near.post({mirrored(HL_WRITE, 0, kAt), mirrored(HL_WRITE, kAt, HL_COPIED_WRITE_BYTES)});
  memset(&near.memory[kAt], 0, HL_COPIED_WRITE_BYTES);
  Passive far(sockets.far, kBytes);
  CHECK_EQ(near.complete(1), 1);
  CHECK(far.revoke() == Bytes(kBytes, 0xab));
}

TEST(tcp_holds_the_most_pending_transfers_and_no_more) {
  Joined link(8);
  const std::vector<HlTransfer> most(HL_MAX_PENDING_TRANSFERS, mirrored(HL_READ, 0, 8));
  CHECK_EQ(link.near.perform(most), 1);
  link.near.post(most);
  CHECK_EQ(link.near.perform({mirrored(HL_WRITE, 0, 8)}), HL_FABRIC_OVERRUN);
}

TEST(tcp_reports_a_refusal_and_applies_only_what_came_before) {
  constexpr uint64_t kBytes = kMoreThanSocketsHold;
  const std::pair<HlTransfer, int> refused[] = {
      {{HL_WRITE, 0, 0, kWritable, 1, kBytes}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 0, 0, kWritable, ~0ul - 3, 8}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, 0, 0, kReadOnly, kBytes, 1}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, 0, 0, 2, 0, 0}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 0, 0, kReadOnly, 0, kBytes}, HL_FABRIC_NO_ACCESS},
      {{HL_WRITE, 0, 1, kWritable, 0, kBytes}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, 1, 0, kWritable, 0, 8}, HL_FABRIC_OUT_OF_RANGE},
      {{3, 0, 0, kWritable, 0, 8}, HL_FABRIC_NO_ACCESS}};
  Bytes expected(kBytes);
  expected[0] = 0xab;
  for (const auto& [transfer, failure] : refused) {
    Joined link(kBytes);
    link.near.post({mirrored(HL_WRITE, 0, 1), transfer, mirrored(HL_WRITE, 0, kBytes)});
    CHECK_EQ(link.near.perform({mirrored(HL_WRITE, 8, 8)}), failure);
    CHECK_EQ(link.near.perform({}), failure);
    await([&] { return link.far.target->ended(); });
    CHECK(link.far.revoke() == expected);
    CHECK(link.near.memory == Bytes(kBytes, 0xab));
  }
}

TEST(tcp_target_refuses_nonsense_and_lets_the_peer_finish_sending) {
  const std::pair<tcp::Request, int> refused[] = {
      {{0, kWritable, 0, 8}, HL_FABRIC_BROKEN},
      {{HL_READ | HL_WRITE, kWritable, 0, 8}, HL_FABRIC_BROKEN},
      {{HL_WRITE, kWritable, 8, ~0ul - 7}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, kWritable, 0, ~0ul}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, ~0u, 0, 8}, HL_FABRIC_OUT_OF_RANGE}};
  const Bytes rest(kMoreThanSocketsHold, 0xab);
  for (const auto& [request, failure] : refused) {
    const Sockets sockets = loopback();
    Passive far(sockets.far, 64);
    send_frame(sockets.near, request);
    CHECK(send_all(sockets.near, rest.data(), rest.size()));
    CHECK_EQ(receive_frame<tcp::Reply>(sockets.near).failure, failure);
    char more;
    CHECK_EQ(recv(sockets.near, &more, 1, 0), 0);
    close(sockets.near);
    await([&] { return far.target->ended(); });
    CHECK(far.revoke() == Bytes(64));
  }
}

TEST(tcp_endpoint_takes_a_reply_that_makes_no_sense_as_broken) {
  const auto outcome = [](const std::vector<HlTransfer>& batch, tcp::Reply reply) {
    const Sockets sockets = unix_pair(kSmallBuffers);
    Active near(sockets.near, kMoreThanSocketsHold);
    near.post(batch);
    send_frame(sockets.far, reply);
    const int64_t result = near.endpoint.poll();
    close(sockets.far);
    return result;
  };
  const HlTransfer small = mirrored(HL_WRITE, 0, 8);
  const HlTransfer half_sent = mirrored(HL_WRITE, 0, kMoreThanSocketsHold);
  CHECK_EQ(outcome({small}, {0, 0}), 1);
  CHECK_EQ(outcome({small}, {0, 1}), HL_FABRIC_BROKEN);
  CHECK_EQ(outcome({small}, {7, 0}), HL_FABRIC_BROKEN);
  CHECK_EQ(outcome({small}, {HL_FABRIC_TIMED_OUT, 0}), HL_FABRIC_BROKEN);
  CHECK_EQ(outcome({}, {0, 0}), HL_FABRIC_BROKEN);
  CHECK_EQ(outcome({half_sent}, {0, 0}), HL_FABRIC_BROKEN);
  CHECK_EQ(outcome({half_sent}, {HL_FABRIC_NO_ACCESS, 0}), HL_FABRIC_NO_ACCESS);
}

TEST(tcp_endpoint_finds_its_peer_gone_and_raises_no_signal) {
  for (const Sockets sockets : {loopback(), unix_pair(kSmallBuffers)}) {
    Active near(sockets.near, kMoreThanSocketsHold);
    close(sockets.far);
    for (int i = 0; i < 3; i++) near.post({mirrored(HL_WRITE, 0, kMoreThanSocketsHold)});
    CHECK_EQ(near.complete(1), HL_FABRIC_PEER_GONE);
  }
}

TEST(tcp_target_is_revoked_in_the_middle_of_a_transfer) {
  constexpr uint64_t kBytes = kMoreThanSocketsHold;
  const Bytes half(kBytes / 2, 0xab);
  for (const uint32_t direction : {HL_READ, HL_WRITE}) {
    const Sockets sockets = loopback();
    Passive far(sockets.far, kBytes);
    send_frame(sockets.near, tcp::Request{direction, kWritable, 0, kBytes});
    if (direction == HL_READ) CHECK_EQ(receive_frame<tcp::Reply>(sockets.near).failure, 0);
    if (direction == HL_WRITE) CHECK(send_all(sockets.near, half.data(), half.size()));
    CHECK(!far.target->ended());

    const Bytes revoked = far.revoke();
    CHECK(!send_all(sockets.near, half.data(), half.size()));
    CHECK(far.memory == revoked);
    close(sockets.near);
  }
}

// A target whose blocks are ones in memory and twos in their file, which shows the way they took.
struct FiledBlocks {
  static constexpr uint64_t kBytes = 2 * kMoreThanSocketsHold;

  FiledBlocks(int fd, uint64_t file_bytes, uint32_t writable) {
    const Bytes twos(file_bytes, 2);
    CHECK_EQ(write(file, twos.data(), file_bytes), file_bytes);
    std::vector<HlRegion> regions(HL_REGION_BLOCKS + 1, {memory.data(), kBytes, 0});
    regions[0].writable = writable;
    target = std::make_unique<TcpTarget>(fd, regions, -1, file);
  }

  ~FiledBlocks() {
    target.reset();
    close(file);
  }

  Bytes memory = Bytes(kBytes, 1);
  const int file = memfd_create("blocks", 0);
  std::unique_ptr<TcpTarget> target;
};

TEST(tcp_sends_blocks_from_their_file_only_to_a_reader_and_copies_what_the_file_refuses) {
  constexpr uint64_t kBytes = FiledBlocks::kBytes, kStart = 100'001, kFileBytes = kBytes / 2;
  for (const uint32_t writable : {0u, 1u}) {
    const Sockets sockets = loopback();
    Active near(sockets.near, kBytes);
    const FiledBlocks far(sockets.far, kFileBytes, writable);
    CHECK_EQ(near.perform({mirrored(HL_READ, 8, kStart - 8, kReadOnly),
                           mirrored(HL_READ, kStart, kBytes - kStart, HL_REGION_BLOCKS),
                           mirrored(HL_READ, 0, 8, HL_REGION_BLOCKS)}),
             1);
    Bytes expected(kBytes, 1);
    if (!writable) std::fill(&expected[kStart], &expected[kFileBytes], 2);
    CHECK(near.memory == expected);
  }
}

TEST(tcp_target_ends_without_a_signal_in_the_middle_of_a_file) {
  constexpr uint64_t kBytes = FiledBlocks::kBytes;
  for (const bool revoked : {false, true}) {
    const Sockets sockets = loopback();
    FiledBlocks far(sockets.far, kBytes, 0);
    send_frame(sockets.near, tcp::Request{HL_READ, HL_REGION_BLOCKS, 0, kBytes});
    CHECK_EQ(receive_frame<tcp::Reply>(sockets.near).failure, 0);
    if (revoked) far.target.reset();
    close(sockets.near);
    await([&] { return revoked || far.target->ended(); });
  }
}

TEST(tcp_target_applies_no_part_of_a_word_that_has_not_wholly_arrived) {
  const Sockets sockets = loopback();
  Passive far(sockets.far, 8);
  send_frame(sockets.near, tcp::Request{HL_WRITE, kWritable, 0, 8});
  send_frame(sockets.near, ~0u);
  close(sockets.near);
  await([&] { return far.target->ended(); });
  CHECK(far.revoke() == Bytes(8));
}

// Under TSan this also shows that the target orders its copies against a device's counters.
TEST(tcp_shows_a_device_the_records_before_their_counter) {
  constexpr uint64_t kRecords = 200, kRecordBytes = 160;
  Joined link(8 + kRecords * kRecordBytes);
  std::thread device([&memory = link.far.memory] {
    for (uint64_t seen = 0; seen < kRecords; std::this_thread::yield()) {
      const uint64_t head = load_counter(reinterpret_cast<const uint64_t*>(memory.data()));
      CHECK(seen <= head && head <= kRecords);
      for (; seen < head; seen++) CHECK_EQ(memory[8 + (seen + 1) * kRecordBytes - 1], 0xab);
    }
  });
  for (uint64_t head = 1; head <= kRecords; head++) {
    memcpy(link.near.memory.data(), &head, 8);
    link.near.post({mirrored(HL_WRITE, 8 + (head - 1) * kRecordBytes, kRecordBytes),
                    mirrored(HL_WRITE, 0, 8)});
  }
  CHECK_EQ(link.near.complete(kRecords), kRecords);
  device.join();
}

TEST(tcp_rings_the_doorbell_once_for_a_burst_of_writes_and_never_for_reads) {
  Joined link(1024, unix_pair(kSmallBuffers));
  CHECK_EQ(link.near.perform({mirrored(HL_READ, 0, 8), mirrored(HL_READ, 8, 1000)}), 1);
  CHECK_EQ(link.far.rings(), 0);
  CHECK_EQ(link.near.perform({mirrored(HL_WRITE, 8, 1000), mirrored(HL_WRITE, 0, 8)}), 2);
  CHECK_EQ(link.far.rings(), 1);
}

TEST(tcp_target_leaves_signals_to_other_threads) {
  Joined link(8);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, SIGUSR1);
  CHECK_EQ(link.near.perform({mirrored(HL_READ, 0, 8)}), 1);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
  kill(getpid(), SIGUSR1);  // fatal, if any thread takes it
  CHECK_EQ(link.near.perform({mirrored(HL_READ, 0, 8)}), 2);
  int taken;
  CHECK_EQ(sigwait(&one, &taken), 0);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
}

}  // namespace hl::test::over_tcp
