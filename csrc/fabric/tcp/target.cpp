#include "fabric/tcp/target.h"

#include <sys/eventfd.h>

#include "fabric/endpoint.h"
#include "fabric/ordered_copy.h"
#include "fabric/signals_blocked.h"

namespace hl {
namespace {

// How long a refused peer has to read its failure and hang up.
constexpr std::chrono::seconds kLongestFarewell{5};

// Fewer bytes than this cost less to copy than the further system call does.
constexpr uint64_t kLeastSentAsPages = 16 << 10;

// Only then may a READ take effect late, because no WRITE can overtake it.
bool is_read_only(const std::vector<HlRegion>& regions) {
  return std::none_of(regions.begin(), regions.end(), [](auto& region) { return region.writable; });
}

// Small transfers stop here on their way, because the kernel's copies may tear a word.
struct Words {
  alignas(kWordBytes) uint8_t bytes[kWordwiseBytes];
};

}  // namespace

TcpTarget::TcpTarget(int socket_fd, std::vector<HlRegion> regions, int doorbell_fd, int blocks_fd)
    : socket_(socket_fd, tcp::Socket::Mode::kBlocking),
      regions_(std::move(regions)),
      doorbell_(doorbell_fd),
      blocks_file_(is_read_only(regions_) ? blocks_fd : -1) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] {
    while (serve_one()) {
    }
    ended_ = true;
  });
}

TcpTarget::~TcpTarget() {
  revoked_ = true;
  socket_.hang_up();
  thread_.join();
}

bool TcpTarget::serve_one() {
  tcp::Request request;
  if (!take(&request, sizeof request)) return false;
  if (request.direction != HL_READ && request.direction != HL_WRITE) {
    return refuse(HL_FABRIC_BROKEN);
  }
  uint8_t* memory = locate(regions_, request.region, request.offset, request.bytes);
  if (!memory) return refuse(HL_FABRIC_OUT_OF_RANGE);
  if (request.direction == HL_READ) return serve_read(request, memory);
  if (!regions_[request.region].writable) return refuse(HL_FABRIC_NO_ACCESS);
  return serve_write(memory, request.bytes);
}

bool TcpTarget::serve_read(const tcp::Request& request, uint8_t* memory) {
  const uint64_t bytes = request.bytes;
  if (bytes <= kWordwiseBytes) {
    Words words;
    copy_in_order(words.bytes, memory, bytes);
    return reply(0, words.bytes, bytes);
  }
  const bool as_pages =
      request.region == HL_REGION_BLOCKS && blocks_file_ >= 0 && bytes >= kLeastSentAsPages;
  if (as_pages || inbox_start_ < inbox_end_) socket_.cork(true);  // another send is to follow
  fence();
  const bool sent =
      reply(0) && (as_pages ? send() && send_blocks(request.offset, bytes) : send(memory, bytes));
  fence();
  return sent;
}

bool TcpTarget::serve_write(uint8_t* memory, uint64_t bytes) {
  if (bytes <= kWordwiseBytes) {
    Words words;
    if (!take(words.bytes, bytes)) return false;
    copy_in_order(memory, words.bytes, bytes);
  } else {
    fence();
    if (!take(memory, bytes)) return false;
    fence();
  }
  doorbell_due_ = true;
  return reply(0);
}

// To close a socket with unread bytes resets the connection, which could lose the failure code.
// So this discards whatever else the peer has posted, until the peer hangs up.
bool TcpTarget::refuse(int failure) {
  using Clock = std::chrono::steady_clock;
  if (!reply(failure) || !flush()) return false;
  socket_.stop_sending();
  tcp::Pieces<1> discarded;
  discarded.add(inbox_, sizeof inbox_);
  const auto deadline = Clock::now() + kLongestFarewell;
  while (!revoked_ && Clock::now() < deadline) {
    if (!socket_.wait_for(POLLIN, deadline - Clock::now())) continue;
    if (socket_.receive(discarded.message()) == tcp::Socket::kClosed) break;
  }
  return false;
}

bool TcpTarget::reply(int failure, const void* small_payload, uint64_t bytes) {
  const tcp::Reply header{failure, answered_++};
  if (outbox_end_ + sizeof header + bytes > sizeof outbox_ && !send()) return false;
  memcpy(outbox_ + outbox_end_, &header, sizeof header);
  if (bytes) memcpy(outbox_ + outbox_end_ + sizeof header, small_payload, bytes);
  outbox_end_ += sizeof header + bytes;
  return true;
}

// What the inbox lacks goes straight from the socket to its place, and what follows to the inbox.
bool TcpTarget::take(void* to, uint64_t bytes) {
  uint64_t taken = std::min<uint64_t>(bytes, inbox_end_ - inbox_start_);
  memcpy(to, inbox_ + inbox_start_, taken);
  inbox_start_ += taken;
  if (taken == bytes) return true;

  if (!flush()) return false;
  while (taken < bytes) {
    tcp::Pieces<2> pieces(taken);
    pieces.add(to, bytes);
    pieces.add(inbox_, sizeof inbox_);
    const int64_t received = socket_.receive(pieces.message());
    if (received == tcp::Socket::kClosed || revoked_) return false;
    taken += uint64_t(received);
  }
  inbox_start_ = 0;
  inbox_end_ = taken - bytes;
  return true;
}

// Before any wait for the peer, which may itself be waiting for these replies.
bool TcpTarget::flush() {
  const bool sent = send();
  socket_.cork(false);
  return sent;
}

bool TcpTarget::send(uint8_t* large_payload, uint64_t bytes) {
  if (doorbell_due_) eventfd_write(doorbell_, 1);
  doorbell_due_ = false;
  for (uint64_t done = 0; done < outbox_end_ + bytes;) {
    tcp::Pieces<2> pieces(done);
    pieces.add(outbox_, outbox_end_);
    pieces.add(large_payload, bytes);
    const int64_t sent = socket_.send(pieces.message());
    if (sent == tcp::Socket::kClosed) return false;
    done += uint64_t(sent);
  }
  outbox_end_ = 0;
  return true;
}

// The pages are read before the READ completes, which is all that a mover's validation needs.
bool TcpTarget::send_blocks(uint64_t offset, uint64_t bytes) {
  for (const uint64_t end = offset + bytes; offset < end;) {
    const int64_t sent = socket_.send_pages(blocks_file_, offset, end - offset);
    // It may be only the file that the kernel refuses.
    if (sent == tcp::Socket::kClosed)
      return send(regions_[HL_REGION_BLOCKS].base + offset, end - offset);
    offset += uint64_t(sent);
  }
  return true;
}

}  // namespace hl
