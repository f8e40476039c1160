#include "fabric/shm_endpoint.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/huge_pages.h"
#include "fabric/ordered_copy.h"
#include "fabric/streaming_copy.h"

namespace hl {

uint32_t MemoryEndpoint::register_memory(void* memory, uint64_t bytes) {
  local_.push_back({static_cast<uint8_t*>(memory), bytes, true});
  return uint32_t(local_.size() - 1);
}

int64_t MemoryEndpoint::post(const HlTransfer* batch, uint32_t count) {
  for (uint32_t i = 0; i < count && !failure_; i++) failure_ = perform(batch[i]);
  return ++posted_;
}

int MemoryEndpoint::perform(const HlTransfer& transfer) const {
  uint8_t* local = locate(local_, transfer.local_region, transfer.local_offset, transfer.bytes);
  uint8_t* remote = locate(remote_, transfer.remote_region, transfer.remote_offset, transfer.bytes);
  if (!local || !remote) return HL_FABRIC_OUT_OF_RANGE;
  if (transfer.direction == HL_READ && transfer.remote_region == HL_REGION_BLOCKS &&
      transfer.bytes >= kLeastStreamedBytes) {
    copy_streaming(local, remote, transfer.bytes);
  } else if (transfer.direction == HL_READ) {
    copy_in_order(local, remote, transfer.bytes);
  } else if (transfer.direction == HL_WRITE && remote_[transfer.remote_region].writable) {
    copy_in_order(remote, local, transfer.bytes);
  } else {
    return HL_FABRIC_NO_ACCESS;
  }
  return 0;
}

bool ShmEndpoint::connect(const int* region_fds, uint32_t regions, int doorbell_fd) {
  for (uint32_t i = 0; i < regions; i++) {
    struct stat file;
    if (fstat(region_fds[i], &file) != 0) return false;
    const bool writable = (fcntl(region_fds[i], F_GETFL) & O_ACCMODE) == O_RDWR;
    // Aligned, so that each huge page of a source's pool costs one fault.
    void* base =
        map_aligned(region_fds[i], uint64_t(file.st_size), PROT_READ | (writable ? PROT_WRITE : 0));
    if (base == MAP_FAILED) return false;
    remote_.push_back({static_cast<uint8_t*>(base), uint64_t(file.st_size), writable});
  }
  if (doorbell_fd < 0) return true;
  doorbell_ = fcntl(doorbell_fd, F_DUPFD_CLOEXEC, 0);
  return doorbell_ >= 0;
}

ShmEndpoint::~ShmEndpoint() {
  for (const HlRegion& region : remote_) munmap(region.base, region.bytes);
  if (doorbell_ >= 0) close(doorbell_);
}

void ShmEndpoint::ring_doorbell() { eventfd_write(doorbell_, 1); }

}  // namespace hl
