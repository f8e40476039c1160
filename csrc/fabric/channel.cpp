#include "fabric/channel.h"

#include <chrono>
#include <tuple>

namespace hl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTransferTimeLimit{10};
constexpr std::chrono::milliseconds kFarewellTimeLimit{250};

// It counts a pause of this process as no more than a second.
class Deadline {
 public:
  explicit Deadline(Clock::duration limit) : left_(limit) {}

  bool passed() {
    const auto now = Clock::now();
    left_ -= lesser<Clock::duration>(now - asked_at_, std::chrono::seconds(1));
    asked_at_ = now;
    return left_ < Clock::duration::zero();
  }

 private:
  Clock::duration left_;
  Clock::time_point asked_at_ = Clock::now();
};

}  // namespace

Channel::Channel(std::unique_ptr<HlEndpoint> endpoint, const HlSlotShape& shape, uint64_t epoch)
    : shape_(shape),
      epoch_(epoch),
      commands_(new uint64_t[shape.command_ring_bytes / kWordBytes]),
      events_(new uint64_t[shape.event_ring_bytes / kWordBytes]),
      masks_(shape, epoch),
      endpoint_(std::move(endpoint)),
      staging_region_(endpoint_->register_memory(&staging_, sizeof staging_)),
      commands_region_(endpoint_->register_memory(commands_.get(), shape.command_ring_bytes)),
      events_region_(endpoint_->register_memory(events_.get(), shape.event_ring_bytes)),
      masks_region_(endpoint_->register_memory(masks_.memory(), masks_.bytes())) {}

int Channel::probe(uint32_t bytes) {
  if (bytes > sizeof staging_.probe || staged_head_ > 0) return HL_FABRIC_OUT_OF_RANGE;
  const uint32_t words = bytes / kWordBytes;
  const auto pattern = [&](uint32_t i) { return (epoch_ + i) * 0x9e3779b97f4a7c15; };
  for (uint32_t i = 0; i < words; i++) staging_.probe[i] = pattern(i);
  HlTransfer trip{HL_WRITE,       staging_region_,       offsetof(Staging, probe),
                  HL_REGION_SLOT, command_ring_offset(), words * kWordBytes};
  if (const int failure = transfer(&trip, 1)) return failure;
  memset(staging_.probe, 0, bytes);
  trip.direction = HL_READ;
  if (const int failure = transfer(&trip, 1)) return failure;
  for (uint32_t i = 0; i < words; i++) {
    if (staging_.probe[i] != pattern(i)) return HL_FABRIC_GARBLED;
  }
  return 0;
}

int Channel::stage(const void* record) {
  HlRecordHeader header;
  memcpy(&header, record, sizeof header);
  if (!plausible(header, HL_MAX_RECORD_BYTES)) return HL_FABRIC_OUT_OF_RANGE;
  const uint64_t kept =
      header.kind == HL_RECORD_CANCEL ? 0 : shape_.request_credits * sizeof(HlCancel);
  if (staged_head_ + header.bytes + kept > command_tail_ + shape_.command_ring_bytes) return 0;

  const Ring mirror{commands_.get(), shape_.command_ring_bytes};
  mirror.put(epoch_, staged_head_, header, static_cast<const uint8_t*>(record) + sizeof header);
  staged_head_ += header.bytes;
  return 1;
}

int Channel::flush_to(uint64_t staged_head) {
  uint64_t& head = staging_.header.frontend.command_head;
  if (head == staged_head) return 0;
  HlTransfer batch[4];
  uint32_t count = 0;
  while (head < staged_head) {
    const uint64_t at = head % shape_.command_ring_bytes;
    const uint64_t bytes = lesser(staged_head - head, shape_.command_ring_bytes - at);
    batch[count++] = {HL_WRITE,       commands_region_,           at,
                      HL_REGION_SLOT, command_ring_offset() + at, bytes};
    head += bytes;
  }
  if (orders_by_reads_) {
    const uint64_t last = command_ring_offset() + (head - kWordBytes) % shape_.command_ring_bytes;
    batch[count++] = ordering_read(last);
  }
  batch[count++] = header_words(HL_WRITE, head, 1);
  return tell_device(batch, count, true);
}

int Channel::write_masks(const HlMask* masks, uint32_t count) {
  const std::lock_guard<std::mutex> lock(endpoint_mutex_);
  for (uint32_t done = 0; done < count && !failure_; done += masks_.capacity()) {
    if (!masks_.has_slots(masks + done, count - done)) return HL_FABRIC_OUT_OF_RANGE;
    if (const int failure = await(masks_batch_)) return failure;
    const uint32_t part = lesser(count - done, masks_.capacity());
    HlTransfer batch[2 * MaskStage::kMostMasks + 1];
    HlTransfer* const tags = batch + part + orders_by_reads_;
    for (uint32_t i = 0; i < part; i++) {
      std::tie(batch[i], tags[i]) = masks_.put(i, masks[done + i], masks_region_);
    }
    if (orders_by_reads_) batch[part] = ordering_read(batch[part - 1].remote_offset);
    masks_batch_ = post(batch, uint32_t(tags + part - batch));
    endpoint_->ring_doorbell();
    failure_ = int(lesser<int64_t>(endpoint_->poll(), 0));
  }
  return failure_;
}

int Channel::receive(HlReceived& received) {
  const HlDeviceWords& device = staging_.header.device;
  HlFrontendWords& mine = staging_.header.frontend;
  const HlTransfer counters = header_words(HL_READ, device.state, 3);
  if (const int failure = transfer(&counters, 1)) return failure;

  received = {reinterpret_cast<const uint8_t*>(events_.get()), 0, uint32_t(device.state), 0};
  if (!plausible(device.command_tail, command_tail_, mine.command_head) ||
      !plausible(device.event_head, mine.event_tail, mine.event_tail + shape_.event_ring_bytes)) {
    received.unreadable = 1;
    return 0;
  }
  command_tail_ = device.command_tail;
  const auto bytes = uint32_t(device.event_head - mine.event_tail);
  if (bytes == 0) return 0;

  if (const int failure = fetch_events(bytes)) return failure;
  received.bytes = intact_prefix(bytes);
  received.unreadable = received.bytes < bytes;
  if (received.bytes == 0) return 0;
  mine.event_tail += received.bytes;
  mine.event_tail_check = event_tail_check(epoch_, mine.event_tail);
  const HlTransfer acknowledgement = header_words(HL_WRITE, mine.event_tail, 2);
  // Only a paused connection needs the device to look now. It has over half a ring of events
  // unacknowledged, so its acknowledgements cannot all stay within one quarter.
  const bool new_quarter = mine.event_tail % (shape_.event_ring_bytes / 4) < received.bytes;
  // These events count even if that fails, as when a stopping engine revokes on seeing it.
  tell_device(&acknowledgement, 1, new_quarter);
  return 0;
}

int Channel::fetch_events(uint32_t bytes) {
  const uint64_t at = staging_.header.frontend.event_tail % shape_.event_ring_bytes;
  const uint64_t first = lesser<uint64_t>(bytes, shape_.event_ring_bytes - at);
  const uint64_t ring = event_ring_offset(shape_);
  const HlTransfer batch[] = {
      {HL_READ, events_region_, 0, HL_REGION_SLOT, ring + at, first},
      {HL_READ, events_region_, first, HL_REGION_SLOT, ring, bytes - first}};
  return transfer(batch, first < bytes ? 2 : 1);
}

uint32_t Channel::intact_prefix(uint32_t bytes) const {
  const uint64_t tail = staging_.header.frontend.event_tail;
  uint32_t at = 0;
  while (at < bytes) {
    const uint64_t* record = &events_[at / kWordBytes];
    const auto header = from_words<HlRecordHeader>(record);
    if (!plausible(header, bytes - at) ||
        header.checksum != record_checksum(epoch_, tail + at, record, header.bytes / kWordBytes)) {
      break;
    }
    at += header.bytes;
  }
  return at;
}

int Channel::read_status(HlStatus& status) {
  const HlTransfer read{HL_READ, staging_region_, offsetof(Staging, status), HL_REGION_STATUS,
                        0,       sizeof status};
  if (const int failure = transfer(&read, 1)) return failure;
  status = from_words<HlStatus>(staging_.status);
  return status.checksum == status_checksum(staging_.status);
}

int Channel::beat() {
  const HlTransfer write = header_words(HL_WRITE, ++staging_.header.frontend.heartbeat, 1);
  return transfer(&write, 1);
}

void Channel::say_farewell() {
  const HlTransfer write = header_words(HL_WRITE, staging_.header.frontend.farewell = epoch_, 1);
  const std::lock_guard<std::mutex> lock(endpoint_mutex_);
  if (failure_) return;
  Deadline deadline(kFarewellTimeLimit);
  complete(*endpoint_, post(&write, 1), [&] { return deadline.passed(); });
  endpoint_->ring_doorbell();
}

HlTransfer Channel::header_words(uint32_t direction, const uint64_t& first, uint32_t count) const {
  static_assert(offsetof(Staging, header) == 0, "so that both ends share one offset");
  const uint64_t offset = uintptr_t(&first) - uintptr_t(&staging_);
  return {direction, staging_region_, offset, HL_REGION_SLOT, offset, count * kWordBytes};
}

HlTransfer Channel::ordering_read(uint64_t offset) const {
  return {HL_READ,        staging_region_, offsetof(Staging, discarded),
          HL_REGION_SLOT, offset,          kWordBytes};
}

int64_t Channel::post(const HlTransfer* batch, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const bool reads = batch[i].direction == HL_READ;
    (reads ? reads_ : writes_)++;
    (reads ? bytes_read_ : bytes_written_) += batch[i].bytes;
  }
  return endpoint_->post(batch, count);
}

// There is no need to wait: the endpoint has copied the counters, and records stay in the mirror
// until a later READ has shown that the device took them.
int Channel::tell_device(const HlTransfer* batch, uint32_t count, bool wake) {
  const std::lock_guard<std::mutex> lock(endpoint_mutex_);
  if (failure_) return failure_;
  post(batch, count);
  if (wake) endpoint_->ring_doorbell();
  return failure_ = int(lesser<int64_t>(endpoint_->poll(), 0));
}

int Channel::transfer(const HlTransfer* batch, uint32_t count) {
  const std::lock_guard<std::mutex> lock(endpoint_mutex_);
  return failure_ ? failure_ : await(post(batch, count));
}

// With the endpoint's mutex held.
int Channel::await(int64_t batch) {
  Deadline deadline(kTransferTimeLimit);
  const int64_t completed =
      complete(*endpoint_, batch, [&] { return interrupted_ || deadline.passed(); });
  if (completed >= 0) return 0;
  // An interruption leaves the endpoint fit for a farewell.
  return interrupted_ ? int(completed) : failure_ = int(completed);
}

}  // namespace hl
