// The connections to one source, and the READs of each phase of a round.
#pragma once

#include <memory>

#include "fabric/endpoint.h"
#include "fabric/mover/round.h"

namespace hl {

// The endpoint reaches a source's directory and blocks. The flusher, which may be null, is a
// loopback through the same NIC whose remote region 0 is this node's own pool.
struct Port {
  std::unique_ptr<HlEndpoint> endpoint, flusher;
};

namespace mover {

class Link {
 public:
  // Registers the memory, which on verbs may take seconds. `readings` must outlive the link.
  Link(std::vector<Port> ports, const HlDirectoryLayout& layout, HlRegion pool,
       uint64_t block_bytes, HlRegion readings);

  uint32_t ports() const { return ports_; }

  // Posts the reads of the round's phase, and notes in the round which batches they are.
  void post(Round& round);

  // False once a connection has failed.
  bool poll();

  // As of the last poll.
  bool has_completed(const Round& round) const;

  // Sleeps until a poll may have something to do for that round, or for `longest`.
  void wait(const Round& round, std::chrono::microseconds longest);

 private:
  struct Connection {
    std::unique_ptr<HlEndpoint> endpoint;
    uint32_t readings_region = 0, pool_region = 0;
    std::vector<HlTransfer> batch;
    int64_t completed = 0;
  };

  void read_small(Connection& connection, void* to, uint32_t region, uint64_t from, uint64_t bytes);
  void read_buckets(const Round& round);
  void read_entries(const Round& round, void* to, uint64_t array, uint32_t entry_bytes,
                    uint32_t longest_run);
  void read_data(const Round& round);
  void flush(const Round& round);

  const HlDirectoryLayout layout_;
  const uint64_t block_bytes_;
  const uint8_t* const readings_;
  const uint32_t ports_;
  std::vector<Connection> connections_;  // the ports' endpoints, then their flushers
};

}  // namespace mover
}  // namespace hl
