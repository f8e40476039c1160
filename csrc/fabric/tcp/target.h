// The passive end of the `tcp` fabric: a thread that plays the NIC for one peer.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "fabric/target.h"
#include "fabric/tcp/frames.h"
#include "fabric/tcp/socket.h"

namespace hl {

class TcpTarget final : public HlTarget {
 public:
  // Takes the connected socket over. Throws std::system_error if it cannot start its thread.
  TcpTarget(int socket_fd, std::vector<HlRegion> regions, int doorbell_fd, int blocks_fd = -1);
  ~TcpTarget() override;

  bool ended() override { return ended_; }

 private:
  // Enough for a burst of small transfers. Of a large WRITE, no more than this is copied twice.
  static constexpr size_t kBufferBytes = 4096;

  // Each of these returns false once the connection is over.
  bool serve_one();
  bool serve_read(const tcp::Request& request, uint8_t* memory);
  bool serve_write(uint8_t* memory, uint64_t bytes);
  bool refuse(int failure);
  bool reply(int failure, const void* small_payload = nullptr, uint64_t bytes = 0);
  bool take(void* to, uint64_t bytes);
  bool flush();
  bool send(uint8_t* large_payload = nullptr, uint64_t bytes = 0);
  bool send_blocks(uint64_t offset, uint64_t bytes);

  tcp::Socket socket_;
  const std::vector<HlRegion> regions_;
  const int doorbell_;
  const int blocks_file_;  // or -1

  uint8_t inbox_[kBufferBytes], outbox_[kBufferBytes];
  size_t inbox_start_ = 0, inbox_end_ = 0, outbox_end_ = 0;
  uint32_t answered_ = 0;
  bool doorbell_due_ = false;

  std::atomic<bool> revoked_{false}, ended_{false};
  std::thread thread_;
};

}  // namespace hl
