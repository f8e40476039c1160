#include "fabric/courier.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

namespace hl {
namespace {

constexpr std::chrono::microseconds kShortestPause{50}, kLongestPause{1000};
constexpr int kStatusAttempts = 4;

uint64_t count_finals(const HlReceived& received) {
  uint64_t finals = 0;
  HlRecordHeader header;
  for (uint32_t at = 0; at < received.bytes; at += header.bytes) {
    memcpy(&header, received.records + at, sizeof header);
    finals += header.kind == HL_RECORD_FINAL;
  }
  return finals;
}

}  // namespace

Courier::Courier(Channel& channel, int doorbell_fd) : channel_(channel), doorbell_(doorbell_fd) {
  refresh_status();  // a failure is final, so the thread meets it too
  thread_ = std::thread([this] { run(); });
}

Courier::~Courier() {
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    stopped_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

int Courier::stage(const void* record) {
  const uint64_t tail = channel_.command_tail();
  const int staged = channel_.stage(record);
  HlRecordHeader header;
  memcpy(&header, record, sizeof header);
  staged_requests_ += staged > 0 && header.kind == HL_RECORD_REQUEST;
  if (staged == 0) {
    const std::lock_guard<std::mutex> lock(mutex_);
    tail_when_full_ = tail;
  }
  return staged;
}

int Courier::flush() {
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (head_ == channel_.staged_head()) return 0;
    head_ = channel_.staged_head();
    requests_ = staged_requests_;
  }
  wake_.notify_one();
  return 0;
}

int Courier::write_mask(const HlMask& mask) {
  WaitingMask waiting{mask, {mask.bits, mask.bits + channel_.shape().mask_bytes}};
  waiting.mask.bits = waiting.bits.data();  // which a move leaves in place
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    masks_[mask.slot] = std::move(waiting);
  }
  wake_.notify_one();
  return 0;
}

int Courier::receive(HlReceived& received) {
  const std::lock_guard<std::mutex> lock(mutex_);
  // What came before a failure still counts: events, and why the device closed the slot.
  if (failure_ && events_.empty() && slot_state_ <= HL_SLOT_OPEN) return failure_;
  if (failure_) eventfd_write(doorbell_, 1);
  taken_.clear();
  taken_.swap(events_);
  received = {taken_.data(), uint32_t(taken_.size()), slot_state_, unreadable_};
  return 0;
}

int Courier::read_status(HlStatus& status) {
  const std::lock_guard<std::mutex> lock(mutex_);
  status = status_;
  return has_status_;
}

void Courier::run() {
  std::unique_lock<std::mutex> lock(mutex_);
  for (uint64_t flushed = 0; !stopped_ && !failure_;) {
    const auto start = Clock::now();
    if (head_ != flushed || !masks_.empty()) active_at_ = start;
    flushed = head_;
    const WaitingMasks masks = std::exchange(masks_, {});
    // Events that the frontend does not take stay in the ring, which then pauses its requests.
    const bool has_room = events_.size() < channel_.shape().event_ring_bytes;
    lock.unlock();
    const int failure = make_round(flushed, masks, has_room);
    lock.lock();
    failure_ = failure;
    if (failure_) return void(eventfd_write(doorbell_, 1));
    wake_.wait_for(lock, pause(Clock::now() - start),
                   [&] { return stopped_ || head_ != flushed || !masks_.empty(); });
  }
}

int Courier::make_round(uint64_t head, const WaitingMasks& masks, bool has_room) {
  std::vector<HlMask> listed;
  for (const auto& [slot, waiting] : masks) listed.push_back(waiting.mask);
  if (const int failure = channel_.write_masks(listed.data(), uint32_t(listed.size())))
    return failure;
  if (const int failure = channel_.flush_to(head)) return failure;
  if (has_room) {
    HlReceived received;
    if (const int failure = channel_.receive(received)) return failure;
    deliver(received);
  }
  return Clock::now() < status_due_ ? 0 : refresh_status();
}

int Courier::refresh_status() {
  status_due_ = Clock::now() + kStatusPeriod;
  HlStatus status;
  int intact = 0;
  for (int i = 0; i < kStatusAttempts && intact == 0; i++) intact = channel_.read_status(status);
  if (intact <= 0) return intact;
  const std::lock_guard<std::mutex> lock(mutex_);
  status_ = status;
  has_status_ = true;
  return 0;
}

void Courier::deliver(const HlReceived& received) {
  finals_ += count_finals(received);
  if (received.bytes > 0) active_at_ = Clock::now();
  bool has_news = received.bytes > 0 || received.unreadable || received.slot_state > HL_SLOT_OPEN;
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    events_.insert(events_.end(), received.records, received.records + received.bytes);
    slot_state_ = received.slot_state;
    unreadable_ = received.unreadable;
    if (tail_when_full_ < channel_.command_tail()) {
      tail_when_full_ = kNotFull;
      has_news = true;
    }
  }
  if (has_news) eventfd_write(doorbell_, 1);
}

// While an answer is due, a poll comes late by a fraction of the time already waited. On a slow
// link it pauses for as long as it polls, so that it never takes a whole core at either end.
Courier::Clock::duration Courier::pause(Clock::duration last_round) const {
  const auto now = Clock::now();
  const bool expecting = finals_ < requests_ || unreadable_ || tail_when_full_ != kNotFull;
  if (!expecting) return status_due_ - now;
  const auto wanted =
      std::clamp<Clock::duration>((now - active_at_) / 8, kShortestPause, kLongestPause);
  return std::clamp<Clock::duration>(last_round, wanted, kStatusPeriod);
}

}  // namespace hl
