// What lets one source compile with both the C++ compiler and NVRTC, which has no headers.
#pragma once

#ifdef __CUDACC_RTC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
#define HL_FN __device__ inline
// NVRTC has no offsetof. The C++ compiler checks the same header, and both check sizes.
#define HL_ASSERT_OFFSET(type, field, offset) static_assert(true, "")
#else
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#define HL_FN inline
#define HL_ASSERT_OFFSET(type, field, offset) static_assert(offsetof(type, field) == (offset))
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");
#endif

namespace hl {

template <class T>
HL_FN constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HL_FN constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
HL_FN constexpr T ceil_div(T value, T unit) {
  return (value + unit - 1) / unit;
}

template <class T>
HL_FN constexpr T round_up(T value, T unit) {
  return ceil_div(value, unit) * unit;
}

}  // namespace hl
