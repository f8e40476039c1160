// What the NIC is asked to do for a batch.
#include <sys/mman.h>
#include <unistd.h>

#include "fabric/channel.h"
#include "verbs/rig.h"

namespace hl::test {
namespace {

TEST(only_what_lies_in_a_dmabuf_is_registered_through_it_and_at_its_offset) {
  const Scene scene;
  constexpr uint32_t kBytes = 4 * kRegionBytes;
  const int dmabuf = memfd_create("dmabuf", 0);
  CHECK_EQ(ftruncate(dmabuf, kBytes), 0);
  auto* const gpu =
      static_cast<uint8_t*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0));
  for (uint32_t i = 0; i < kBytes; i++) gpu[i] = uint8_t(i / 251);
  Bytes host(kRegionBytes);
  const HlRegion whole{gpu, kBytes, true}, slot{gpu + 2 * kRegionBytes, kRegionBytes, true};
  const HlRegion status{host.data(), kRegionBytes, false};

  HlVerbsCard card;
  HlQueuePair* const pair = hl_verbs_open("mlx5_roce", stand_in::kActivePort, kEngineGid, &card);
  hl_verbs_use_dmabuf(pair, &whole, dmabuf);
  CHECK(hl_verbs_try_register(pair, &status) && stand_in::counts().dmabuf_regions == 0);
  CHECK(hl_verbs_try_register(pair, &slot) && stand_in::counts().dmabuf_regions == 1);
  hl_verbs_close(pair);
  munmap(gpu, kBytes);
  close(dmabuf);
}

TEST(for_a_gpu_that_reorders_writes_the_counter_waits_for_a_read_of_the_records) {
  for (const bool reorders : {false, true}) {
    const Scene scene;
    VerbsRig rig;
    rig.connect();
    Channel channel(std::move(rig.endpoint), {1024, 1024, 1, 1, 0, 0}, 1);
    if (reorders) channel.order_by_reads();
    const HlCancel record{{HL_RECORD_CANCEL, sizeof record, 0}, {}};
    CHECK(channel.stage(&record) == 1 && channel.flush() == 0);
    CHECK_EQ(channel.traffic().writes, 2);
    CHECK_EQ(channel.traffic().reads, reorders);
    CHECK_EQ(stand_in::counts().fenced, reorders);
  }
}

TEST(for_a_gpu_that_reorders_writes_tags_wait_for_one_read_after_their_masks) {
  const HlSlotShape shape{1024, 1024, 2, 1, 2, 200};
  for (const bool reorders : {false, true}) {
    const Scene scene;
    VerbsRig rig;
    rig.connect();
    Channel channel(std::move(rig.endpoint), shape, 1);
    if (reorders) channel.order_by_reads();
    const Bytes bits[] = {Bytes(shape.mask_bytes, 7), Bytes(shape.mask_bytes, 8)};
    const HlMask masks[] = {{1, {0, 5}, 9, bits[0].data()}, {2, {1, 6}, 3, bits[1].data()}};
    CHECK_EQ(channel.write_masks(masks, 2), 0);
    CHECK_EQ(channel.traffic().reads, reorders);
    CHECK_EQ(stand_in::counts().fenced, 2 * reorders);

    CHECK_EQ(channel.beat(), 0);  // which waits
    for (const HlMask& mask : masks) {
      const uint8_t* const slot = &rig.writable[mask_offset(shape, mask.slot)];
      const uint64_t tag = mask_tag(mask_owner(1, mask.handle), mask.position);
      CHECK(memcmp(slot, &tag, sizeof tag) == 0);
      CHECK(memcmp(slot + kMaskBitsOffset, mask.bits, shape.mask_bytes) == 0);
    }
  }
}

TEST(a_request_is_one_chain_with_one_completion_and_no_fence) {
  const Scene scene;
  VerbsRig rig;
  rig.connect();
  CHECK_EQ(rig.settle(rig.post({writing(64, 200), writing(0, 8)})), 1);
  const stand_in::Counts counts = stand_in::counts();
  CHECK_EQ(counts.chains, 1);
  CHECK_EQ(counts.requests, 2);
  CHECK_EQ(counts.inlined, 2);
  CHECK_EQ(counts.signalled, 1);
  CHECK_EQ(counts.fenced, 0);
}

TEST(a_counter_is_inline_on_every_device_that_allows_any) {
  for (const stand_in::Profile& profile : stand_in::kProfiles) {
    const Scene scene;
    VerbsRig rig;
    rig.connect(profile.name, profile.name);
    CHECK_EQ(rig.settle(rig.post({writing(0, 16)})), 1);
    CHECK_EQ(stand_in::counts().inlined, profile.inline_bytes > 0);
  }
}

TEST(as_many_reads_are_out_as_the_engine_serves) {
  uint32_t most = 0;
  for (uint64_t seed = 0; seed < 10; seed++) {
    const Scene scene(seed);
    VerbsRig rig;
    rig.connect("irdma", "mlx5_roce");
    CHECK_EQ(rig.settle(rig.post(std::vector(200, reading(0, 8)))), 1);
    most = std::max(most, stand_in::counts().most_reads_out);
  }
  CHECK_EQ(most, 16);
}

TEST(an_empty_region_or_transfer_reaches_no_verb) {
  const Scene scene;
  VerbsRig rig;
  rig.connect();
  const uint32_t empty = rig.endpoint->register_memory(rig.local.data(), 0);
  CHECK_EQ(rig.settle(rig.post({{HL_READ, empty, 0, kWritable, 0, 0}, writing(8, 0)})), 1);
  CHECK_EQ(stand_in::counts().requests, 0);
}

// The NICs are held, so no page of it is ever used.
TEST(no_message_is_longer_than_a_connectx_at_the_other_end_takes) {
  constexpr uint64_t kBytes = 3ull << 30;
  void* const memory = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  {
    const Scene scene;
    const HlVerbsRegion huge[2] = {{0, kBytes, 0}};
    VerbsRig rig;
    rig.forged = huge;
    rig.connect("irdma", "mlx5_roce");
    stand_in::hold();
    rig.post({{HL_WRITE, rig.endpoint->register_memory(memory, kBytes), 0, kWritable, 0, kBytes}});
    CHECK_EQ(stand_in::counts().requests, 3);
    CHECK_EQ(stand_in::counts().longest_request, 1 << 30);
  }
  munmap(memory, kBytes);
}

TEST(the_most_pending_transfers_fit_any_send_queue_and_one_more_fails) {
  for (const char* device : {"mlx5_roce", "narrow_ib", "few_completions"}) {
    const Scene scene;
    VerbsRig rig;
    rig.connect(device, device);
    const std::vector most(HL_MAX_PENDING_TRANSFERS, writing(0, 8));
    CHECK_EQ(rig.settle(rig.post(most)), 1);
    stand_in::hold();
    rig.post(most);
    CHECK_EQ(rig.endpoint->poll(), 1);
    CHECK_EQ(rig.settle(rig.post({writing(0, 8)})), HL_FABRIC_OVERRUN);
  }
}

}  // namespace
}  // namespace hl::test
