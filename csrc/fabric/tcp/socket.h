// A connected stream socket that moves bytes in scattered pieces.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <utility>

namespace hl::tcp {

// The pieces of memory for one system call, less the bytes that earlier calls have moved.
template <size_t kMost>
class Pieces {
 public:
  explicit Pieces(uint64_t moved = 0) : to_skip_(moved) {}

  bool has_room_for(size_t pieces) const { return count_ + pieces <= kMost; }

  void add(void* start, uint64_t bytes) {
    const uint64_t skipped = std::min(to_skip_, bytes);
    to_skip_ -= skipped;
    if (skipped == bytes) return;
    pieces_[count_++] = {static_cast<uint8_t*>(start) + skipped, bytes - skipped};
  }

  msghdr message() {
    msghdr message{};
    message.msg_iov = pieces_;
    message.msg_iovlen = count_;
    return message;
  }

 private:
  iovec pieces_[kMost];
  size_t count_ = 0;
  uint64_t to_skip_;
};

class Socket {
 public:
  static constexpr int64_t kClosed = -1;
  enum class Mode { kBlocking, kNonBlocking };

  // Takes the descriptor over.
  Socket(int fd, Mode mode) : fd_(fd) {
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    fcntl(fd_, F_SETFL, mode == Mode::kBlocking ? 0 : O_NONBLOCK);
  }
  Socket(const Socket&) = delete;
  ~Socket() { close(fd_); }

  // Each returns how many bytes it moved, which may be none, or kClosed.
  int64_t send(msghdr message) { return moved(sendmsg(fd_, &message, MSG_NOSIGNAL)); }
  int64_t receive(msghdr message) { return moved(recvmsg(fd_, &message, 0)); }

  // Copies nothing: the file's pages may be read at any time until the peer has received them.
  // The calling thread must block SIGPIPE.
  int64_t send_pages(int file, uint64_t offset, uint64_t bytes) {
    auto from = off_t(offset);
    return moved(sendfile(fd_, file, &from, bytes));
  }

  // While it is on, a last packet that is not full waits for the next send.
  void cork(bool on) {
    if (std::exchange(corked_, on) != on) set(IPPROTO_TCP, TCP_CORK, on);
  }

  // False if none of the poll `events` came.
  bool wait_for(short events, std::chrono::nanoseconds longest) const {
    constexpr int64_t kSecond = 1'000'000'000;
    const int64_t nanoseconds = std::max<int64_t>(longest.count(), 0);
    const timespec limit{nanoseconds / kSecond, nanoseconds % kSecond};
    pollfd watched{fd_, events, 0};
    return ppoll(&watched, 1, &limit, nullptr) > 0;
  }

  void stop_sending() { shutdown(fd_, SHUT_WR); }

  // Also wakes a thread that is blocked on the socket.
  void hang_up() { shutdown(fd_, SHUT_RDWR); }

 private:
  void set(int level, int option, int value) {
    setsockopt(fd_, level, option, &value, sizeof value);
  }

  static int64_t moved(ssize_t result) {
    if (result > 0) return result;
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : kClosed;
  }

  const int fd_;
  bool corked_ = false;
};

}  // namespace hl::tcp
