// The integer arithmetic of each instruction set. It is exact, so all give the same sums.
//
//   load_pairs(from)                 two int8 weights for each lane, widened to 16 bits
//   add_products(sum, pairs, two)    adds each lane's two weights times the two int16 of `two`
#pragma once

#include "cpu/kernels/simd.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

// Over a group's cache lines. Unrolling gains 5% on AVX2, and on NEON makes GCC spill.
#if defined(HL_AVX2)
#define HL_UNROLL_LINES HL_UNROLL
#else
#define HL_UNROLL_LINES _Pragma("GCC unroll 1")
#endif

namespace hl::cpu::HL_BUILD {

typedef int16_t Pairs __attribute__((vector_size(kLanes * 4)));
typedef int8_t BytePairs __attribute__((vector_size(kLanes * 2)));

#if defined(HL_AVX512)

HL_INLINE Pairs load_pairs(const void* from) {
  return Pairs(_mm512_cvtepi8_epi16(load<__m256i>(from)));
}

HL_INLINE Integers add_products(Integers sum, Pairs pairs, int32_t two) {
  return sum + Integers(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi32(two)));
}

#elif defined(HL_AVX2)

HL_INLINE Pairs load_pairs(const void* from) {
  return Pairs(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}

HL_INLINE Integers add_products(Integers sum, Pairs pairs, int32_t two) {
  sum += Integers(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi32(two)));
  asm("" : "+x"(sum));  // or GCC regroups the additions, and runs out of registers
  return sum;
}

#elif defined(HL_NEON)

// All the first weights, then all the second.
HL_INLINE Pairs load_pairs(const void* from) {
  return vmovl_s8(vtbl1_s8(load<int8x8_t>(from), int8x8_t{0, 2, 4, 6, 1, 3, 5, 7}));
}

HL_INLINE Integers add_products(Integers sum, Pairs pairs, int32_t two) {
  const int16x4_t inputs = vreinterpret_s16_s32(vdup_n_s32(two));
  return vmlal_high_lane_s16(vmlal_lane_s16(sum, vget_low_s16(pairs), inputs, 0), pairs, inputs, 1);
}

#else

HL_INLINE Pairs load_pairs(const void* from) {
  return __builtin_convertvector(load<BytePairs>(from), Pairs);
}

HL_INLINE Integers add_products(Integers sum, Pairs pairs, int32_t two) {
#if defined(__SSE2__) && HL_LANES == 4
  return sum + Integers(_mm_madd_epi16(__m128i(pairs), _mm_set1_epi32(two)));
#else
  return sum + (Integers(Words(pairs) << 16) >> 16) * int32_t(int16_t(two)) +
         (Integers(pairs) >> 16) * (two >> 16);
#endif
}

#endif

#if defined(HL_AVX512) && !defined(HL_WITHOUT_VNNI)

constexpr bool kMayUseVnni = true;

inline bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }

// In assembly, because the intrinsic needs a flag that would let the compiler use VNNI anywhere.
template <bool Vnni>
HL_INLINE Integers add_products_by(Integers sum, Pairs pairs, int32_t two) {
  if constexpr (!Vnni) return add_products(sum, pairs, two);
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(pairs), "v"(_mm512_set1_epi32(two)));
  return sum;
}

#else

constexpr bool kMayUseVnni = false;

inline bool has_vnni() { return false; }

template <bool Vnni>
HL_INLINE Integers add_products_by(Integers sum, Pairs pairs, int32_t two) {
  return add_products(sum, pairs, two);
}

#endif

}  // namespace hl::cpu::HL_BUILD
