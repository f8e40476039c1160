// The same numbers from a seed on every compiler and architecture.
#pragma once

#include <initializer_list>

#include "ring/checksum.h"

namespace hl::test {

inline uint64_t fold(uint64_t digest, uint64_t value) {
  return mix(digest * 3 + value + 0x9e3779b97f4a7c15ul);
}

// Draw at most once in an expression: compilers differ in their order of evaluation.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(mix(seed)) {}

  uint64_t next() { return fold(seed_, draws_++); }
  uint32_t below(uint64_t count) { return uint32_t(next() % count); }
  uint32_t between(uint32_t least, uint32_t most) { return least + below(most - least + 1); }
  bool one_in(uint32_t count) { return below(count) == 0; }
  uint32_t among(std::initializer_list<uint32_t> list) { return list.begin()[below(list.size())]; }

 private:
  uint64_t seed_, draws_ = 0;
};

}  // namespace hl::test
