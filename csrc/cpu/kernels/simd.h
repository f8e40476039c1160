// The only file that knows the instruction set. Everything else is written in these terms.
//
// Kernels are compiled with -ffp-contract=off and fuse only through `multiply_add`, so how a loop
// was unrolled or inlined never changes a result.
#pragma once

#include "ring/portable.h"

#if defined(HL_AVX512) || defined(HL_AVX2)
#include <immintrin.h>
#elif defined(HL_NEON)
#include <arm_neon.h>
#endif

#define HL_INLINE inline __attribute__((always_inline))
#define HL_UNROLL _Pragma("GCC unroll 8")

namespace hl::cpu::HL_BUILD {

constexpr uint32_t kLanes = HL_LANES;
constexpr bool kHas32Registers = HL_REGISTERS == 32;

typedef float Floats __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Words __attribute__((vector_size(kLanes * 4)));
typedef int32_t Integers __attribute__((vector_size(kLanes * 4)));
typedef uint16_t Halves __attribute__((vector_size(kLanes * 2)));

template <class Vector = Floats>
HL_INLINE Vector load(const void* from) {
  Vector vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
HL_INLINE void store(void* to, Vector vector) {
  memcpy(to, &vector, sizeof vector);
}

HL_INLINE Floats broadcast(float value) { return value - Floats{}; }

#if defined(HL_AVX512) || defined(HL_AVX2) || defined(HL_NEON)
constexpr bool kFusesMultiplyAdd = true;
#else
constexpr bool kFusesMultiplyAdd = false;
#endif

#if defined(HL_AVX512)

HL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
// The masked forms, because GCC 12 warns of the undefined vector that the plain ones start from.
HL_INLINE Floats widen(Halves halves) { return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves)); }
HL_INLINE Halves narrow(Floats floats) { return Halves(_mm512_maskz_cvtps_ph(0xffff, floats, 0)); }

#elif defined(HL_AVX2)

HL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
HL_INLINE Floats widen(Halves halves) { return _mm256_cvtph_ps(__m128i(halves)); }
HL_INLINE Halves narrow(Floats floats) { return Halves(_mm256_cvtps_ph(floats, 0)); }

#elif defined(HL_NEON)

HL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
HL_INLINE Floats widen(Halves halves) { return vcvt_f32_f16(float16x4_t(halves)); }
HL_INLINE Halves narrow(Floats floats) { return Halves(vcvt_f16_f32(floats)); }

#else

HL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

constexpr uint32_t kRebias = (127 - 15) << 23;

HL_INLINE Floats widen(Halves halves) {
  const Words bits = __builtin_convertvector(halves, Words), size = bits & 0x7fff;
  const Words normal = (size << 13) + kRebias;
  const Words tiny = Words(__builtin_convertvector(Integers(size), Floats) * 0x1p-24f);
  const Words value = Integers(size) < 0x400 ? tiny : normal;
  const Words not_finite = Words(Integers(size) >= 0x7c00) & 0x7f800000;
  return Floats(value | not_finite | (bits & 0x8000) << 16);
}

// To nearest even, for values within float16's range.
HL_INLINE Halves narrow(Floats floats) {
  const Words size = Words(floats) & 0x7fffffff;
  const Words normal = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
  // In [0.5, 1) a float's last place is float16's smallest step, so the addition rounds.
  const Words tiny = Words(Floats(size) + 0.5f) - Words(broadcast(0.5f));
  const Words value = Floats(size) < 0x1p-14f ? tiny : normal;
  return __builtin_convertvector(value | (Words(floats) >> 16 & 0x8000), Halves);
}

#endif

}  // namespace hl::cpu::HL_BUILD
