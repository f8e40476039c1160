// Where things lie in a slot, and how a record is put into a ring. Both ends use this.
#pragma once

#include "ring/checksum.h"
#include "ring/masks.h"
#include "ring/ordering.h"

namespace hl {

constexpr uint32_t kMaxRecordWords = HL_MAX_RECORD_BYTES / kWordBytes;
constexpr uint32_t kMaxTokenEventBytes = sizeof(HlToken) + HL_MAX_TOP_LOGPROBS * sizeof(HlLogprob);
constexpr uint32_t kNameWords = sizeof(HlName) / sizeof(uint32_t);
constexpr uint32_t kBiasWords = sizeof(HlBias) / sizeof(uint32_t);

HL_FN uint64_t command_ring_offset() { return sizeof(HlSlotHeader); }

HL_FN uint64_t event_ring_offset(const HlSlotShape& shape) {
  return command_ring_offset() + shape.command_ring_bytes;
}

// Mask slots are counted from 1.
HL_FN uint64_t mask_offset(const HlSlotShape& shape, uint32_t mask_slot) {
  return event_ring_offset(shape) + shape.event_ring_bytes + (mask_slot - 1) * mask_stride(shape);
}

HL_FN uint64_t slot_bytes(const HlSlotShape& shape) {
  return mask_offset(shape, shape.mask_slots + 1);
}

// The parts of a request's payload, as offsets in 32-bit words. Stop ids start at zero.
struct PayloadLayout {
  uint32_t biases, names, tokens, end;
};

HL_FN PayloadLayout payload_layout(const HlRequest& request) {
  const uint32_t biases = request.stop_id_count;
  const uint32_t names = biases + request.bias_count * kBiasWords;
  const uint32_t tokens = names + request.given_tokens / HL_BLOCK_TOKENS * kNameWords;
  return {biases, names, tokens, tokens + request.given_tokens};
}

template <class Record>
HL_FN Record from_words(const uint64_t* words) {
  Record record;
  memcpy(&record, words, sizeof record);
  return record;
}

// Whether a header could start a record within the `available` bytes that a counter covers.
HL_FN bool plausible(HlRecordHeader header, uint64_t available) {
  return header.bytes >= sizeof(HlRecordHeader) + sizeof(HlHandle) &&
         header.bytes <= HL_MAX_RECORD_BYTES && header.bytes % kWordBytes == 0 &&
         header.bytes <= available;
}

// Whether a counter read from a peer lies within [least, most] and on a word.
HL_FN bool plausible(uint64_t counter, uint64_t least, uint64_t most) {
  return counter >= least && counter <= most && counter % kWordBytes == 0;
}

// Offsets only grow, and a record wraps around the end word by word.
struct Ring {
  uint64_t* words;
  uint32_t bytes;

  HL_FN uint64_t* at(uint64_t offset) const { return words + (offset & (bytes - 1)) / kWordBytes; }

  // Stores a record and its checksum: `fixed`, which starts with the header, and then `rest` up to
  // the size in that header. No reader may look at it until a counter covers it.
  template <class Fixed>
  HL_FN void put(uint64_t epoch, uint64_t offset, const Fixed& fixed,
                 const void* rest = nullptr) const {
    constexpr uint32_t kFixedWords = sizeof fixed / kWordBytes;
    uint64_t first[kFixedWords];
    memcpy(first, &fixed, sizeof fixed);
    uint32_t checksum = record_term(epoch, offset, 0, first[0]);
    const auto store = [&](uint32_t index, uint64_t word) {
      store_covered(at(offset + index * kWordBytes), word);
      checksum += record_term(epoch, offset, index, word);
    };
    for (uint32_t i = 1; i < kFixedWords; i++) store(i, first[i]);
    const uint32_t count = from_words<HlRecordHeader>(first).bytes / kWordBytes;
    for (uint32_t i = kFixedWords; i < count; i++) {
      uint64_t word;
      memcpy(&word, static_cast<const uint8_t*>(rest) + (i - kFixedWords) * kWordBytes,
             sizeof word);
      store(i, word);
    }
    store_covered(at(offset), uint32_t(first[0]) | uint64_t(checksum) << 32);
  }
};

}  // namespace hl
