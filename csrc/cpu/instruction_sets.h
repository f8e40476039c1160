// The builds of cpu/kernels.cpp for this architecture, fastest first. CMakeLists.txt has the flags.
#pragma once

#include "ring/portable.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace hl::cpu {

struct InstructionSet {
  const char* name;
  uint32_t lanes;
  bool (*usable)();
};

inline bool always() { return true; }

#if defined(__x86_64__)

inline bool has_avx2() {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

#define HL_FOR_EACH_INSTRUCTION_SET(X) \
  X(avx512, 16, has_avx512) X(avx2, 8, has_avx2) X(portable, 4, always)

#elif defined(__aarch64__)
#define HL_FOR_EACH_INSTRUCTION_SET(X) X(neon, 4, always) X(portable, 4, always)
#else
#define HL_FOR_EACH_INSTRUCTION_SET(X) X(portable, 4, always)
#endif

#define HL_DESCRIBE(name, lanes, usable) {#name, lanes, usable},
constexpr InstructionSet kInstructionSets[] = {HL_FOR_EACH_INSTRUCTION_SET(HL_DESCRIBE)};
#undef HL_DESCRIBE

}  // namespace hl::cpu
