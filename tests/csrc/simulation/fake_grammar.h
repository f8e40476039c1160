// A masked job's masks: each position allows its own half of the tokens.
#pragma once

#include "scheduler/batch.h"
#include "simulation/job.h"
#include "simulation/random.h"

namespace hl::test {

inline uint32_t mask_word(uint64_t grammar, uint32_t position, uint32_t index) {
  return uint32_t(fold(fold(grammar, position), index));
}

inline std::vector<uint32_t> mask_words(uint64_t grammar, uint32_t position, uint32_t bytes) {
  std::vector<uint32_t> words(bytes / sizeof(uint32_t));
  for (uint32_t i = 0; i < words.size(); i++) words[i] = mask_word(grammar, position, i);
  return words;
}

// The first token from `wanted` on, and round the end, whose bit is set in `word_at(token / 32)`.
template <class WordAt>
uint32_t first_allowed(uint32_t wanted, uint32_t vocab_size, WordAt word_at) {
  for (uint32_t i = 0; i < vocab_size; i++) {
    const uint32_t token = (wanted + i) % vocab_size;
    if (word_at(token / 32) >> token % 32 & 1) return token;
  }
  return kMaskEmpty;
}

}  // namespace hl::test
