// Huge pages for memory files. With small pages a step would spend much of its time in page walks,
// and a pull in page faults.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "ring/portable.h"

namespace hl {

constexpr uint64_t kHugePage = 2 << 20;

// At an address that a huge page can have. Returns MAP_FAILED and sets errno on failure.
inline void* map_aligned(int fd, uint64_t bytes, int protection) {
  bytes = round_up<uint64_t>(bytes, getpagesize());  // or the rest of the room cannot be unmapped
  void* const room = mmap(nullptr, bytes + kHugePage, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return room;
  const uint64_t skipped = round_up<uint64_t>(uintptr_t(room), kHugePage) - uintptr_t(room);
  char* const start = static_cast<char*>(room) + skipped;
  void* const mapped = mmap(start, bytes, protection, MAP_SHARED | MAP_FIXED, fd, 0);
  if (mapped == MAP_FAILED) {
    const int cause = errno;
    munmap(room, bytes + kHugePage);
    errno = cause;
    return mapped;
  }
  if (skipped) munmap(room, skipped);
  munmap(start + bytes, kHugePage - skipped);
  return mapped;
}

// Most systems give shared memory no huge page on a fault, but since Linux 6.1 they will collapse
// a range that has a page in it. It is only a hint, and keeps the contents.
inline void use_huge_pages(const void* aligned, uint64_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack
  char* const start = static_cast<char*>(const_cast<void*>(aligned));
  for (char* page = start; page + kHugePage <= start + bytes; page += kHugePage) {
    static_cast<void>(*static_cast<const volatile char*>(page));
    if (madvise(page, kHugePage, kCollapse) != 0) return;
  }
}

// Puts a KV pool in huge pages as it comes into use, which is from its start upwards. Before the
// first write this only zeroes a page; after it, it would also copy. Repeating it is cheap.
class HugePageFront {
 public:
  // `pool` is from map_aligned. Any other is left alone.
  HugePageFront(const void* pool, uint64_t bytes)
      : pool_(static_cast<const char*>(pool)), bytes_(uintptr_t(pool) % kHugePage ? 0 : bytes) {}

  void cover(uint64_t end) {
    end = lesser(round_up(end, kHugePage), bytes_);
    if (end <= covered_) return;
    use_huge_pages(pool_ + covered_, end - covered_);
    covered_ = end;
  }

 private:
  const char* pool_;
  uint64_t bytes_, covered_ = 0;
};

}  // namespace hl
