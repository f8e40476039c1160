// Every access to memory that a peer or a NIC also reaches goes through this file.
#pragma once

#include "ring/portable.h"

namespace hl {

#ifdef __CUDACC_RTC__

// System scope, because the other side is no thread of this GPU. A volatile load is not enough:
// it leaves stale lines in L1.
HL_FN uint64_t load_counter(const uint64_t* word) {
  uint64_t value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

HL_FN void store_counter(uint64_t* word, uint64_t value) {
  asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

HL_FN uint64_t load_covered(const uint64_t* word) {
  uint64_t value;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

HL_FN void store_checksummed(uint64_t* word, uint64_t value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

HL_FN void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

#else

// Acquire: what the writer stored before the counter is visible after this load.
inline uint64_t load_counter(const uint64_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

// Release: earlier stores land first, and earlier loads end before a peer may reuse their memory.
inline void store_counter(uint64_t* word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

// A word that a counter covers. Volatile, so that it is read once even if the peer cheats.
inline uint64_t load_covered(const uint64_t* word) {
  return *static_cast<const volatile uint64_t*>(word);
}

// A word that readers may catch half-way. They find that out by a checksum or a sequence.
inline void store_checksummed(uint64_t* word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

// Keeps one bulk copy before the next, as a NIC keeps transfers in order, and a block's sequence
// on the right side of its data.
inline void fence() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }

#endif

// A word that a counter will cover. store_counter orders it.
HL_FN void store_covered(uint64_t* word, uint64_t value) { *word = value; }

}  // namespace hl
