#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

namespace hl::test {
namespace {

constexpr uint64_t kRegionBytes = 4096;
constexpr uint32_t kWritable = 0, kReadOnly = 1;

// An shm endpoint to one memory file, which it may write through one region and not the other.
struct Connected {
  Connected() {
    CHECK_EQ(ftruncate(fds[kWritable], kRegionBytes), 0);
    fds[kReadOnly] = open(("/proc/self/fd/" + std::to_string(fds[kWritable])).c_str(), O_RDONLY);
    CHECK(endpoint.connect(fds, 2, doorbell));
    CHECK_EQ(endpoint.register_memory(local.data(), local.size()), 0);
  }

  ~Connected() {
    for (const int fd : {fds[kWritable], fds[kReadOnly], doorbell}) close(fd);
  }

  int64_t perform(const HlTransfer& transfer) {
    endpoint.post(&transfer, 1);
    return endpoint.poll();
  }

  bool untouched() const {
    std::vector<uint8_t> remote(kRegionBytes, 1);
    CHECK_EQ(pread(fds[kWritable], remote.data(), kRegionBytes, 0), kRegionBytes);
    return remote == std::vector<uint8_t>(kRegionBytes, 0);
  }

  int fds[2] = {memfd_create("region", 0), -1};
  int doorbell = eventfd(0, EFD_NONBLOCK);
  std::vector<uint8_t> local = std::vector<uint8_t>(2 * kRegionBytes, 0xab);
  ShmEndpoint endpoint;
};

}  // namespace

TEST(transfers_of_any_size_reach_the_end_of_a_region) {
  for (const uint64_t bytes : {1ul, 8ul, 13ul, 128ul, 136ul, kRegionBytes}) {
    Connected peer;
    std::iota(peer.local.begin(), peer.local.begin() + bytes, 1);
    const uint64_t at = kRegionBytes - bytes;
    CHECK_EQ(peer.perform({HL_WRITE, 0, 0, kWritable, at, bytes}), 1);
    CHECK_EQ(peer.perform({HL_READ, 0, kRegionBytes + at, kReadOnly, at, bytes}), 2);
    CHECK_EQ(memcmp(&peer.local[0], &peer.local[kRegionBytes + at], bytes), 0);
  }
}

TEST(a_transfer_outside_its_rights_fails_for_good_and_moves_nothing) {
  const std::pair<HlTransfer, int> refused[] = {
      {{HL_WRITE, 0, 0, kWritable, kRegionBytes - 7, 8}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 0, 0, kWritable, ~7ul, 16}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 0, 8, kWritable, 8, ~7ul}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, 0, 2 * kRegionBytes, kWritable, 0, 1}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 1, 0, kWritable, 0, 8}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_READ, 0, 0, 2, 0, 8}, HL_FABRIC_OUT_OF_RANGE},
      {{HL_WRITE, 0, 0, kReadOnly, 0, 8}, HL_FABRIC_NO_ACCESS},
      {{0, 0, 0, kWritable, 0, 8}, HL_FABRIC_NO_ACCESS}};
  for (const auto& [transfer, failure] : refused) {
    Connected peer;
    CHECK_EQ(peer.perform(transfer), failure);
    CHECK_EQ(peer.perform({HL_WRITE, 0, 0, kWritable, 0, 8}), failure);
    CHECK(peer.untouched());
  }
}

TEST(the_doorbell_reaches_its_descriptor) {
  Connected peer;
  eventfd_t rings = 0;
  peer.endpoint.ring_doorbell();
  CHECK(eventfd_read(peer.doorbell, &rings) == 0 && rings == 1);
}

TEST(a_garbled_status_page_is_noticed) {
  Rig rig;
  HlStatus status;
  int noticed = 0;
  for (int i = 0; i < 100; i++) {
    rig.a.link.endpoint.garble_next_read();
    const int intact = rig.a.link.channel.read_status(status);
    status.checksum = 0;
    CHECK(!intact || memcmp(&status, &rig.s.status, sizeof status) == 0);
    noticed += !intact;
  }
  CHECK(noticed > 0);
}

// The reference vectors: the key is the bytes 0 to 15, and the message counts up from 0.
TEST(siphash_gives_the_reference_vectors) {
  const std::pair<size_t, std::string> vectors[] = {
      {0, "a3817f04ba25a8e66df67214c7550293"},  {1, "da87c1d86b99af44347659119b22fc45"},
      {7, "a1f1ebbed8dbc153c0b84aa61ff08239"},  {8, "3b62a9ba6258f5610f83e264f31497b4"},
      {15, "5493e99933b0a8117e08ec0f97cfc3d9"}, {63, "5150d1772f50834a503e069a973fbd7c"}};
  uint8_t message[64];
  std::iota(message, message + sizeof message, 0);
  for (const auto& [bytes, expected] : vectors) {
    const HlName name = hl_keyed_hash({0x0706050403020100, 0x0f0e0d0c0b0a0908}, message, bytes);
    char hex[33];
    snprintf(hex, sizeof hex, "%016lx%016lx", __builtin_bswap64(name.low),
             __builtin_bswap64(name.high));
    CHECK(hex == expected);
  }
}

TEST(a_block_is_named_by_the_hash_of_its_parent_and_its_tokens) {
  Job job = counting(70000, 2 * HL_BLOCK_TOKENS);
  HlName parent = job.tenant = {3, 4};
  const std::vector<HlName> names = block_names(job);
  for (uint32_t i = 0; i < 2; parent = names[i++]) {
    uint8_t message[sizeof parent + HL_BLOCK_TOKENS * sizeof(uint32_t)];
    memcpy(message, &parent, sizeof parent);
    memcpy(message + sizeof parent, &job.prompt[i * HL_BLOCK_TOKENS],
           sizeof message - sizeof parent);
    CHECK(same(names[i], hl_keyed_hash(kNameKey, message, sizeof message)));
  }
}

}  // namespace hl::test
