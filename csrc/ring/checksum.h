// A checksum is the sum of one term for each word, so a team can add it up in any order. A term
// covers the epoch and the word's absolute offset: stale bytes fail as surely as torn ones.
#pragma once

#include "ring/wire.h"

namespace hl {

constexpr uint32_t kWordBytes = 8;

// The finalizer of SplitMix64.
HL_FN uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ul;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebul;
  return value ^ (value >> 31);
}

HL_FN uint32_t checksum_term(uint64_t epoch, uint64_t offset, uint64_t word) {
  const uint64_t place = epoch * 0xd1b54a32d192ed03ul + (offset + 1) * 0x9e3779b97f4a7c15ul;
  return uint32_t(mix(word ^ place) >> 32);
}

// The term of word `index` of the record at `offset`. The checksum's own field counts as zero.
HL_FN uint32_t record_term(uint64_t epoch, uint64_t offset, uint32_t index, uint64_t word) {
  return checksum_term(epoch, offset + index * kWordBytes, index == 0 ? uint32_t(word) : word);
}

HL_FN uint32_t record_checksum(uint64_t epoch, uint64_t offset, const uint64_t* words,
                               uint32_t count) {
  uint32_t sum = 0;
  for (uint32_t i = 0; i < count; i++) sum += record_term(epoch, offset, i, words[i]);
  return sum;
}

HL_FN uint64_t event_tail_check(uint64_t epoch, uint64_t tail) {
  // A fresh slot is all zeros, and that must pass.
  return tail == 0 ? 0 : checksum_term(epoch, 0, tail);
}

constexpr uint32_t kStatusWords = sizeof(HlStatus) / kWordBytes;

HL_FN uint64_t status_checksum(const uint64_t* words) {
  uint32_t sum = 0;
  for (uint32_t i = 1; i < kStatusWords; i++) sum += checksum_term(0, i * kWordBytes, words[i]);
  return sum;
}

HL_FN uint32_t block_log_checksum(uint64_t sequence, uint32_t change, HlName name) {
  return checksum_term(sequence, 0, change) + checksum_term(sequence, 8, name.low) +
         checksum_term(sequence, 16, name.high);
}

}  // namespace hl
