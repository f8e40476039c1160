// Where a connection's mask slots lie, and what their tags say. Both ends use this.
#pragma once

#include "ring/checksum.h"

namespace hl {

// A mask slot is a tag, padding, and then one bit for each token.
constexpr uint32_t kMaskBitsOffset = HL_MASK_ALIGNMENT;

HL_FN uint64_t mask_stride(const HlSlotShape& shape) {
  return kMaskBitsOffset + round_up<uint64_t>(shape.mask_bytes, HL_MASK_ALIGNMENT);
}

// It covers the epoch, because each frontend counts generations from the same start.
HL_FN uint32_t mask_owner(uint64_t epoch, HlHandle handle) {
  return checksum_term(epoch, 0, uint64_t(handle.generation) << 32 | handle.index);
}

// One word, so that it cannot tear.
HL_FN uint64_t mask_tag(uint32_t owner, uint32_t position) {
  return uint64_t(owner) << 32 | position;
}

}  // namespace hl
