// SipHash-2-4 with a 128-bit result: the one function that names KV blocks.
#pragma once

#include "ring/wire.h"

namespace hl {

class SipHash {
 public:
  HL_FN explicit SipHash(HlName key)
      : v0_(key.low ^ 0x736f6d6570736575ul),
        v1_(key.high ^ 0x646f72616e646f6dul ^ 0xee),
        v2_(key.low ^ 0x6c7967656e657261ul),
        v3_(key.high ^ 0x7465646279746573ul) {}

  HL_FN void absorb(uint64_t word) {
    v3_ ^= word;
    rounds(2);
    v0_ ^= word;
  }

  // `tail` holds the last `total_bytes % 8` bytes.
  HL_FN HlName finish(uint64_t tail, uint64_t total_bytes) {
    absorb(tail | total_bytes << 56);
    v2_ ^= 0xee;
    const uint64_t low = squeeze();
    v1_ ^= 0xdd;
    return {low, squeeze()};
  }

 private:
  HL_FN static uint64_t rotate(uint64_t value, int bits) {
    return value << bits | value >> (64 - bits);
  }

  HL_FN void rounds(int count) {
    for (int i = 0; i < count; i++) {
      v0_ += v1_;
      v2_ += v3_;
      v1_ = rotate(v1_, 13) ^ v0_;
      v3_ = rotate(v3_, 16) ^ v2_;
      v0_ = rotate(v0_, 32) + v3_;
      v2_ += v1_;
      v1_ = rotate(v1_, 17) ^ v2_;
      v3_ = rotate(v3_, 21) ^ v0_;
      v2_ = rotate(v2_, 32);
    }
  }

  HL_FN uint64_t squeeze() {
    rounds(4);
    return v0_ ^ v1_ ^ v2_ ^ v3_;
  }

  uint64_t v0_, v1_, v2_, v3_;
};

// The name of a full block, given the name of the block before it or of its tenant.
HL_FN HlName name_block(HlName key, HlName parent, const uint32_t* tokens) {
  SipHash hash(key);
  hash.absorb(parent.low);
  hash.absorb(parent.high);
  for (uint32_t i = 0; i < HL_BLOCK_TOKENS; i += 2) {
    hash.absorb(tokens[i] | uint64_t(tokens[i + 1]) << 32);
  }
  return hash.finish(0, sizeof(HlName) + HL_BLOCK_TOKENS * sizeof(uint32_t));
}

HL_FN bool same(HlName a, HlName b) { return a.low == b.low && a.high == b.high; }

}  // namespace hl
