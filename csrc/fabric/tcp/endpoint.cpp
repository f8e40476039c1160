#include "fabric/tcp/endpoint.h"

#include <climits>
#include <cstring>

namespace hl {
namespace {

// A poll stops at the end of the batch that brings it this much. Its caller can then post more,
// before the peer has run out of requests.
constexpr uint64_t kEnoughForOnePoll = 256 << 10;

}  // namespace

uint32_t TcpEndpoint::register_memory(void* memory, uint64_t bytes) {
  local_.push_back({static_cast<uint8_t*>(memory), bytes, true});
  return uint32_t(local_.size() - 1);
}

int64_t TcpEndpoint::post(const HlTransfer* batch, uint32_t count) {
  posted_++;
  if (failure_ || refusal_) return posted_;
  if (pending_.size() + count > HL_MAX_PENDING_TRANSFERS) {
    fail(HL_FABRIC_OVERRUN);
    return posted_;
  }
  for (uint32_t i = 0; i < count && !refusal_; i++) refusal_ = enqueue(batch[i]);
  send_requests();
  return posted_;
}

int64_t TcpEndpoint::poll() {
  if (failure_) return failure_;
  send_requests();
  receive_replies();
  if (!failure_ && refusal_ && pending_.empty()) fail(refusal_);
  if (failure_) return failure_;
  return pending_.empty() ? posted_ : pending_.front().batch - 1;
}

void TcpEndpoint::wait(std::chrono::microseconds longest) {
  if (failure_ || (refusal_ && pending_.empty())) return;
  socket_.wait_for(has_unsent() ? POLLIN | POLLOUT : POLLIN, longest);
}

int TcpEndpoint::enqueue(const HlTransfer& transfer) {
  uint8_t* local = locate(local_, transfer.local_region, transfer.local_offset, transfer.bytes);
  if (!local) return HL_FABRIC_OUT_OF_RANGE;
  if (transfer.direction != HL_READ && transfer.direction != HL_WRITE) return HL_FABRIC_NO_ACCESS;

  Pending& added = pending_.emplace_back();
  added.batch = posted_;
  added.request = {transfer.direction, transfer.remote_region, transfer.remote_offset,
                   transfer.bytes};
  added.payload = local;
  if (transfer.direction == HL_WRITE && transfer.bytes <= sizeof added.copy) {
    memcpy(added.copy, local, transfer.bytes);
    added.payload = added.copy;
  }
  return 0;
}

void TcpEndpoint::send_requests() {
  while (has_unsent()) {
    tcp::Pieces<IOV_MAX> pieces(bytes_sent_);
    for (size_t i = sent_; i < pending_.size() && pieces.has_room_for(2); i++) {
      pieces.add(&pending_[i].request, sizeof(tcp::Request));
      pieces.add(pending_[i].payload, pending_[i].bytes_if(HL_WRITE));
    }
    const int64_t bytes = socket_.send(pieces.message());
    send_failed_ = bytes == tcp::Socket::kClosed;
    if (bytes <= 0) return;

    for (bytes_sent_ += uint64_t(bytes); sent_ < pending_.size(); sent_++) {
      const uint64_t whole = sizeof(tcp::Request) + pending_[sent_].bytes_if(HL_WRITE);
      if (bytes_sent_ < whole) break;
      bytes_sent_ -= whole;
    }
  }
}

// Each reply's size is known beforehand, so one call can put many of them where they belong.
void TcpEndpoint::receive_replies() {
  const int64_t first_batch = pending_.empty() ? 0 : pending_.front().batch;
  uint64_t taken = 0;
  do {
    tcp::Pieces<IOV_MAX> pieces(bytes_received_);
    // A WRITE may be refused while its bytes are still being sent.
    const size_t answerable = std::min(sent_ + 1, pending_.size());
    uint64_t asked = 0;
    for (size_t i = 0; i < answerable && pieces.has_room_for(2); i++) {
      if (asked >= kEnoughForOnePoll && pending_[i].batch != pending_[i - 1].batch) break;
      asked += pending_[i].bytes_if(HL_READ);
      pieces.add(&pending_[i].reply, sizeof(tcp::Reply));
      pieces.add(pending_[i].payload, pending_[i].bytes_if(HL_READ));
    }
    uint8_t unasked;
    if (pending_.empty()) pieces.add(&unasked, sizeof unasked);

    const int64_t bytes = socket_.receive(pieces.message());
    if (bytes == 0) return;
    if (bytes == tcp::Socket::kClosed) return fail(HL_FABRIC_PEER_GONE);
    if (pending_.empty()) return fail(HL_FABRIC_BROKEN);
    bytes_received_ += uint64_t(bytes);
    taken += uint64_t(bytes);
    take_replies();
  } while (!failure_ && !pending_.empty() &&
           (taken < kEnoughForOnePoll || pending_.front().batch == first_batch));
}

void TcpEndpoint::take_replies() {
  while (bytes_received_ >= sizeof(tcp::Reply)) {
    if (const int failure = failure_in(pending_.front().reply)) return fail(failure);
    const uint64_t whole = sizeof(tcp::Reply) + pending_.front().bytes_if(HL_READ);
    if (bytes_received_ < whole) return;
    bytes_received_ -= whole;
    pending_.pop_front();
    sent_--;
    answered_++;
  }
}

int TcpEndpoint::failure_in(const tcp::Reply& reply) const {
  if (reply.sequence != answered_) return HL_FABRIC_BROKEN;
  if (reply.failure == HL_FABRIC_OUT_OF_RANGE || reply.failure == HL_FABRIC_NO_ACCESS) {
    return reply.failure;
  }
  return reply.failure == 0 && sent_ > 0 ? 0 : HL_FABRIC_BROKEN;
}

void TcpEndpoint::fail(int failure) {
  failure_ = failure;
  socket_.hang_up();
}

}  // namespace hl
