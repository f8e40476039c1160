// A copy for bytes that will not be read soon, such as KV blocks.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ring/ordering.h"

namespace hl {

// Below this, the caches are of more use than harm.
constexpr uint64_t kLeastStreamedBytes = 32 << 10;

// On x86 it stores past the caches, which spares reading each line that it overwrites, and leaves
// them to the device. libc does so only for copies of many megabytes.
inline void copy_streaming(uint8_t* to, const uint8_t* from, uint64_t bytes) {
  fence();
  uint64_t done = 0;
#ifdef __SSE2__
  constexpr uint64_t kLine = 64;
  constexpr uint64_t kLead = 2048;  // further than the processor fetches by itself
  done = lesser<uint64_t>(bytes, -uintptr_t(to) % kLine);
  memcpy(to, from, done);
  for (uint64_t at = 0; at < lesser(kLead, bytes); at += kLine) __builtin_prefetch(from + at);
  for (; done + kLine <= bytes; done += kLine) {
    if (done + kLead < bytes) __builtin_prefetch(from + done + kLead);
    auto* const line = reinterpret_cast<__m128i*>(to + done);
    const auto* const original = reinterpret_cast<const __m128i*>(from + done);
    for (int i = 0; i < 4; i++) _mm_stream_si128(line + i, _mm_loadu_si128(original + i));
  }
  _mm_sfence();  // `fence` does not order such stores
#endif
  memcpy(to + done, from + done, bytes - done);
  fence();
}

}  // namespace hl
