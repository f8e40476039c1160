// A span of one head's keys or values in the pool, as the right-hand side of a product.
#pragma once

#include "cpu/kernels/product.h"

namespace hl::cpu::HL_BUILD {

struct KvSpan {
  const uint16_t* head;    // in block 0
  const uint32_t* blocks;  // from the span's first block on
  uint32_t tokens;
  uint32_t head_width;
  KvLayout layout;

  uint32_t block_count() const { return ceil_div<uint32_t>(tokens, HL_BLOCK_TOKENS); }
  const uint16_t* keys(uint32_t block) const { return head + blocks[block] * layout.block_size; }
  const uint16_t* values(uint32_t block) const { return keys(block) + layout.values_at; }

  // Past the last block it stays in that block. Scores from there are masked.
  const uint16_t* key_of(uint32_t token) const {
    return keys(lesser(token / HL_BLOCK_TOKENS, block_count() - 1)) + token % HL_BLOCK_TOKENS;
  }
};

// Inputs are dimensions and outputs are tokens.
struct Keys {
  static constexpr uint32_t kPrefetchingPasses = 1;

  KvSpan span;

  template <uint32_t P>
  struct Cursor {
    static constexpr uint32_t first = 0;
    uint32_t count;
    const uint16_t* at[2 * P];
    const uint16_t* ahead[2 * P];  // the same places, two tiles on
    uint64_t values_at;

    HL_INLINE PanelRow load(uint64_t k, uint32_t p) const {
      return {widen(HL_BUILD::load<Halves>(at[2 * p] + k * HL_BLOCK_TOKENS)),
              widen(HL_BUILD::load<Halves>(at[2 * p + 1] + k * HL_BLOCK_TOKENS))};
    }

    // Blocks lie far apart, where no hardware prefetcher looks. So fetch a later tile's keys, and
    // the values that go with these.
    HL_INLINE void prefetch(uint64_t k) const {
      HL_UNROLL for (uint32_t v = 0; v < 2 * P; v += HL_BLOCK_TOKENS / kLanes) {
        __builtin_prefetch(ahead[v] + k * HL_BLOCK_TOKENS);
        __builtin_prefetch(at[v] + values_at + k * HL_BLOCK_TOKENS);
      }
    }
  };

  static constexpr uint32_t runs() { return 1; }

  template <uint32_t P>
  HL_INLINE Cursor<P> open(uint32_t, Place place) const {
    Cursor<P> cursor{span.head_width, {}, {}, span.layout.values_at};
    HL_UNROLL for (uint32_t v = 0; v < 2 * P; v++) {
      const uint32_t token = place.panel * kPanelWidth + v * kLanes;
      cursor.at[v] = span.key_of(token);
      cursor.ahead[v] = span.key_of(token + 2 * P * kPanelWidth);
    }
    return cursor;
  }
};

// Inputs are tokens, a block to a run, and outputs are dimensions.
struct Values {
  static constexpr uint32_t kPrefetchingPasses = 1;

  KvSpan span;
  KvSpan next;  // whose keys it prefetches, so that memory is busy in both halves of attention

  template <uint32_t P>
  struct Cursor {
    uint32_t first, count;
    const uint16_t* at;
    uint64_t stride;
    const uint16_t* ahead;

    HL_INLINE PanelRow load(uint64_t k, uint32_t p) const {
      const uint16_t* const row = at + k * stride + p * kPanelWidth;
      return {widen(HL_BUILD::load<Halves>(row)), widen(HL_BUILD::load<Halves>(row + kLanes))};
    }

    HL_INLINE void prefetch(uint64_t k) const {
      constexpr uint32_t kLineHalves = kCacheLine / sizeof *ahead;
      HL_UNROLL for (uint32_t i = 0; i < P * kPanelWidth; i += kLineHalves) {
        __builtin_prefetch(ahead + k * P * kPanelWidth + i);
      }
    }
  };

  uint32_t runs() const { return span.block_count(); }

  template <uint32_t P>
  HL_INLINE Cursor<P> open(uint32_t block, Place place) const {
    const uint32_t first = block * HL_BLOCK_TOKENS;
    return {first, lesser<uint32_t>(span.tokens - first, HL_BLOCK_TOKENS),
            span.values(block) + place.panel * kPanelWidth, span.layout.value_stride,
            next.key_of(first) + place.panel * kPanelWidth * HL_BLOCK_TOKENS};
  }
};

}  // namespace hl::cpu::HL_BUILD
