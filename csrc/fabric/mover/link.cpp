#include "fabric/mover/link.h"

namespace hl::mover {
namespace {

// A longer READ may tear a sequence.
constexpr uint32_t kSequencesPerRead = 128 / kWordBytes;
// Less than this is not worth another port's while.
constexpr uint64_t kStripeUnit = 4096;

}  // namespace

Link::Link(std::vector<Port> ports, const HlDirectoryLayout& layout, HlRegion pool,
           uint64_t block_bytes, HlRegion readings)
    : layout_(layout),
      block_bytes_(block_bytes),
      readings_(readings.base),
      ports_(uint32_t(ports.size())) {
  const auto add = [&](std::unique_ptr<HlEndpoint>& endpoint) -> Connection& {
    Connection& added = connections_.emplace_back();
    added.endpoint = std::move(endpoint);
    added.readings_region = added.endpoint->register_memory(readings.base, readings.bytes);
    return added;
  };
  for (Port& port : ports) {
    Connection& added = add(port.endpoint);
    added.pool_region = added.endpoint->register_memory(pool.base, pool.bytes);
  }
  for (Port& port : ports) {
    if (port.flusher) add(port.flusher);
  }
}

void Link::post(Round& round) {
  Readings& readings = *round.readings;
  if (round.phase == kLookUp) {
    read_buckets(round);
  } else if (round.phase == kFirstReading) {
    read_entries(round, readings.before, layout_.sequences, kWordBytes, kSequencesPerRead);
  } else if (round.phase == kCopy) {
    read_entries(round, readings.names, layout_.names, sizeof(HlName), kRoundBlocks);
    read_data(round);
  } else {
    read_entries(round, readings.after, layout_.sequences, kWordBytes, kSequencesPerRead);
    flush(round);
  }

  round.batches.assign(connections_.size(), 0);
  for (size_t i = 0; i < connections_.size(); i++) {
    Connection& connection = connections_[i];
    if (connection.batch.empty()) continue;
    round.batches[i] =
        connection.endpoint->post(connection.batch.data(), uint32_t(connection.batch.size()));
    connection.batch.clear();
  }
}

bool Link::poll() {
  for (Connection& connection : connections_) {
    connection.completed = connection.endpoint->poll();
    if (connection.completed < 0) return false;
  }
  return true;
}

bool Link::has_completed(const Round& round) const {
  for (size_t i = 0; i < connections_.size(); i++) {
    if (connections_[i].completed < round.batches[i]) return false;
  }
  return true;
}

void Link::wait(const Round& round, std::chrono::microseconds longest) {
  for (size_t i = 0; i < connections_.size(); i++) {
    if (connections_[i].completed < round.batches[i])
      return connections_[i].endpoint->wait(longest);
  }
}

void Link::read_small(Connection& connection, void* to, uint32_t region, uint64_t from,
                      uint64_t bytes) {
  const auto offset = uint64_t(static_cast<uint8_t*>(to) - readings_);
  connection.batch.push_back({HL_READ, connection.readings_region, offset, region, from, bytes});
}

void Link::read_buckets(const Round& round) {
  for (uint32_t i = 0; i < round.count; i++) {
    auto& ways = round.readings->ways[i];
    const uint64_t bucket = bucket_for(round.names()[i], layout_.buckets);
    read_small(connections_[0], ways, HL_REGION_DIRECTORY, layout_.ways + bucket * sizeof ways,
               sizeof ways);
  }
}

void Link::read_entries(const Round& round, void* to, uint64_t array, uint32_t entry_bytes,
                        uint32_t longest_run) {
  const auto joins = [&](uint32_t i) { return round.remote[i] == round.remote[i - 1] + 1; };
  for_each_run(round.count, longest_run, joins, [&](uint32_t i, uint32_t count) {
    read_small(connections_[0], static_cast<uint8_t*>(to) + i * entry_bytes, HL_REGION_DIRECTORY,
               array + uint64_t(round.remote[i]) * entry_bytes, count * entry_bytes);
  });
}

// Each port takes an equal share of the round's bytes, wherever that cuts a block.
void Link::read_data(const Round& round) {
  const uint32_t* const local = round.local();
  const uint64_t share = round_up((round.count * block_bytes_ + ports_ - 1) / ports_, kStripeUnit);
  uint64_t dealt = 0;
  const auto joins = [&](uint32_t i) {
    return round.remote[i] == round.remote[i - 1] + 1 && local[i] == local[i - 1] + 1;
  };
  for_each_run(round.count, kRoundBlocks, joins, [&](uint32_t i, uint32_t count) {
    for (uint64_t done = 0, bytes; done < count * block_bytes_; done += bytes, dealt += bytes) {
      Connection& port = connections_[dealt / share];
      bytes = std::min(count * block_bytes_ - done, share - dealt % share);
      port.batch.push_back({HL_READ, port.pool_region, local[i] * block_bytes_ + done,
                            HL_REGION_BLOCKS, round.remote[i] * block_bytes_ + done, bytes});
    }
  });
}

// A completed READ's bytes may still be on their way across PCIe, which lets no read pass them.
void Link::flush(const Round& round) {
  for (size_t i = ports_; i < connections_.size(); i++) {
    read_small(connections_[i], &round.readings->flushed, 0,
               round.local()[round.count - 1] * block_bytes_,
               std::min<uint64_t>(kWordBytes, block_bytes_));
  }
}

}  // namespace hl::mover
