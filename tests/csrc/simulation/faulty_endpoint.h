// A fabric that tears what it writes and garbles what it reads, when it is told to.
#pragma once

#include "fabric/shm_endpoint.h"
#include "simulation/random.h"
#include "simulation/slow_masks.h"

namespace hl::test {

class FaultyEndpoint final : public MemoryEndpoint {
 public:
  enum Target { kNothing, kCommandHead, kEventTail, kRecord };
  static constexpr uint32_t kForever = ~0u;

  FaultyEndpoint(std::vector<HlRegion> remote, uint64_t seed, uint64_t masks_offset)
      : MemoryEndpoint(std::move(remote)), random_(seed), masks_offset_(masks_offset) {}

  uint32_t reads = 0, writes = 0;

  // The next WRITE to `target` leaves a wrong word, which the device meets in `polls` polls.
  // Ignored until the device has had a clean look after the last one.
  void tear(Target target, uint32_t polls) {
    if (target_ != kNothing || polls_left_ > 0) return;
    target_ = target;
    tear_polls_ = polls;
  }

  void garble_next_read() { garbles_ = true; }

  void slow_down_next_mask() { slows_mask_ = true; }

  void device_polled() {
    slow_masks_.land_some(random_);
    if (polls_left_ == 0 || torn_for_good()) return;
    if (--polls_left_ == kCleanPolls && torn_) *torn_ = right_;
  }

  bool torn_for_good() const { return polls_left_ > 0 && tear_polls_ == kForever; }

  uint32_t register_memory(void* memory, uint64_t bytes) override {
    locals_.push_back(static_cast<uint64_t*>(memory));
    return MemoryEndpoint::register_memory(memory, bytes);
  }

  int64_t post(const HlTransfer* batch, uint32_t count) override {
    if (batch[0].remote_offset >= masks_offset_) return post_masks(batch, count);
    const int64_t number = MemoryEndpoint::post(batch, count);
    for (uint32_t i = 0; i < count; i++) {
      if (batch[i].direction == HL_READ) {
        reads++;
        if (garbles_ && random_.one_in(2)) garble(batch[i]);
      } else {
        writes++;
        if (torn_ >= start_of(batch[i]) &&
            torn_ < start_of(batch[i]) + batch[i].bytes / kWordBytes) {
          torn_ = nullptr;
        }
        if (target_ != kNothing && target_ == target_of(batch[i])) damage(batch[i]);
      }
    }
    return number;
  }

 private:
  static constexpr uint32_t kCleanPolls = 2;

  int64_t post_masks(const HlTransfer* batch, uint32_t count) {
    if (!slows_mask_ && !slow_masks_.busy()) return MemoryEndpoint::post(batch, count);
    slows_mask_ = false;
    for (const HlTransfer* write = batch; write < batch + count; write++) {
      const auto* const local = reinterpret_cast<uint8_t*>(locals_[write->local_region]);
      slow_masks_.add(remote_[HL_REGION_SLOT].base + write->remote_offset,
                      local + write->local_offset, write->bytes, random_);
    }
    return MemoryEndpoint::post(batch, 0);
  }

  static Target target_of(const HlTransfer& write) {
    if (write.remote_offset == offsetof(HlFrontendWords, command_head)) return kCommandHead;
    if (write.remote_offset == offsetof(HlFrontendWords, event_tail)) return kEventTail;
    return write.remote_offset >= sizeof(HlSlotHeader) ? kRecord : kNothing;
  }

  uint64_t* start_of(const HlTransfer& write) const {
    return reinterpret_cast<uint64_t*>(remote_[HL_REGION_SLOT].base + write.remote_offset);
  }

  uint64_t one_bit() { return uint64_t(1) << random_.below(64); }

  // Far off, or near enough to pass for a counter.
  uint64_t wrong_counter(uint64_t right) {
    if (random_.one_in(2)) return right ^ one_bit();
    return right + kWordBytes * random_.between(1, 8);
  }

  void damage(const HlTransfer& write) {
    torn_ = start_of(write) + random_.below(write.bytes / kWordBytes);
    right_ = *torn_;
    *torn_ = target_ == kRecord ? right_ ^ one_bit() : wrong_counter(right_);
    (target_ == kRecord ? reached.torn_record : reached.torn_counter)++;
    polls_left_ = tear_polls_ == kForever ? kForever : tear_polls_ + kCleanPolls;
    target_ = kNothing;
  }

  // The slot's state and the command tail have no checksum: they rest on whole words arriving.
  void garble(const HlTransfer& read) {
    uint64_t* const words = locals_[read.local_region] + read.local_offset / kWordBytes;
    if (read.remote_offset == offsetof(HlSlotHeader, device)) {
      uint64_t& event_head = words[offsetof(HlDeviceWords, event_head) / kWordBytes];
      event_head = wrong_counter(event_head);
    } else {
      const uint32_t at = random_.below(read.bytes / kWordBytes);
      words[at] ^= one_bit();
    }
    garbles_ = false;
  }

  Random random_;
  const uint64_t masks_offset_;
  SlowMasks slow_masks_;
  std::vector<uint64_t*> locals_;
  bool garbles_ = false, slows_mask_ = false;
  Target target_ = kNothing;
  uint32_t tear_polls_ = 0, polls_left_ = 0;
  uint64_t* torn_ = nullptr;  // until a later WRITE covers it
  uint64_t right_ = 0;
};

}  // namespace hl::test
