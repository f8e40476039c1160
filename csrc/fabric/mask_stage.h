// The local memory from which a channel writes masks. A NIC pins it, so it holds only a few.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "fabric/channel_api.h"
#include "ring/ring.h"

namespace hl {

class MaskStage {
 public:
  static constexpr uint32_t kMostMasks = 64;

  MaskStage(const HlSlotShape& shape, uint64_t epoch)
      : shape_(shape),
        epoch_(epoch),
        capacity_(lesser(shape.mask_slots, uint32_t(std::clamp<uint64_t>(
                                               kWantedBytes / mask_stride(shape), 1, kMostMasks)))),
        words_(capacity_ * mask_stride(shape) / kWordBytes) {}

  uint32_t capacity() const { return capacity_; }
  void* memory() { return words_.data(); }
  uint64_t bytes() const { return words_.size() * kWordBytes; }

  bool has_slots(const HlMask* masks, uint32_t count) const {
    return std::all_of(masks, masks + count, [&](const HlMask& mask) {
      return mask.slot >= 1 && mask.slot <= shape_.mask_slots;
    });
  }

  // Copies a mask to a place below the capacity. Returns the WRITEs of its bits and of its tag.
  std::pair<HlTransfer, HlTransfer> put(uint32_t place, const HlMask& mask, uint32_t region) {
    const uint64_t here = place * mask_stride(shape_), there = mask_offset(shape_, mask.slot);
    words_[here / kWordBytes] = mask_tag(mask_owner(epoch_, mask.handle), mask.position);
    memcpy(&words_[(here + kMaskBitsOffset) / kWordBytes], mask.bits, shape_.mask_bytes);
    return {{HL_WRITE, region, here + kMaskBitsOffset, HL_REGION_SLOT, there + kMaskBitsOffset,
             shape_.mask_bytes},
            {HL_WRITE, region, here, HL_REGION_SLOT, there, kWordBytes}};
  }

 private:
  static constexpr uint64_t kWantedBytes = 256 << 10;

  const HlSlotShape shape_;
  const uint64_t epoch_;
  const uint32_t capacity_;
  std::vector<uint64_t> words_;
};

}  // namespace hl
