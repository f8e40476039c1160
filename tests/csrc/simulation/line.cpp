#include "simulation/line.h"

#include <deque>

namespace hl::test {

class Line::Endpoint final : public HlEndpoint {
 public:
  // Bytes for the pool that the NIC has sent, and the GPU has not yet seen.
  using Bus = std::vector<std::pair<uint8_t*, std::vector<uint8_t>>>;

  Endpoint(Line& line, std::vector<HlRegion> remote, std::shared_ptr<Bus> bus, bool flushes)
      : line_(line), remote_(std::move(remote)), bus_(std::move(bus)), flushes_(flushes) {
    line_.endpoints_.push_back(this);
  }

  ~Endpoint() override {
    if (!flushes_) empty_bus();
    reached.closed_while_reading += reading_blocks();
    line_.endpoints_.remove(this);
  }

  uint32_t register_memory(void* memory, uint64_t bytes) override {
    local_.push_back({static_cast<uint8_t*>(memory), bytes, true});
    return uint32_t(local_.size() - 1);
  }

  int64_t post(const HlTransfer* batch, uint32_t count) override {
    posted_++;
    for (uint32_t i = 0; i < count && !failed_; i++) {
      const HlTransfer& read = batch[i];
      uint8_t* const to = locate(local_, read.local_region, read.local_offset, read.bytes);
      uint8_t* const from = locate(remote_, read.remote_region, read.remote_offset, read.bytes);
      CHECK(read.direction == HL_READ && to && from && read.bytes > 0);
      const bool of_blocks = !flushes_ && read.remote_region == HL_REGION_BLOCKS;
      reached.blocks_merged += of_blocks && read.bytes > block_bytes_;
      pending_.push_back({posted_, to, from, read.bytes, of_blocks, line_.random_.one_in(2)});
    }
    CHECK(pending_.size() <= HL_MAX_PENDING_TRANSFERS);
    if (line_.slowness == 0) take_turn();
    return posted_;
  }

  int64_t poll() override {
    if (failed_) return HL_FABRIC_PEER_GONE;
    return pending_.empty() ? posted_ : pending_.front().batch - 1;
  }

  void take_turn() {
    Random& random = line_.random_;
    if (bus_ && !bus_->empty() && random.one_in(50)) empty_bus();
    if (pending_.empty() || (line_.hung && !flushes_)) return;
    if (line_.slowness == 0) {
      for (size_t i = pending_.size(); i-- > 0;) serve(i, pending_[i].left);
    } else if (random.one_in(line_.slowness)) {
      for (size_t turns = 1 + random.below(2 * pending_.size()); turns-- && !pending_.empty();) {
        const size_t i = random.below(pending_.size());
        reached.read_overtook += pending_[i].batch > pending_[0].batch;
        serve(i, random.one_in(3) ? draw_piece(pending_[i]) : pending_[i].left);
      }
    }
  }

  // The READs before the one that fails may still be served.
  void cut() {
    if (failed_) return;
    reached.cut_while_reading += reading_blocks();
    failed_ = true;
    if (!pending_.empty()) pending_.resize(line_.random_.below(pending_.size()));
  }

  bool reading_blocks() const {
    return std::any_of(pending_.begin(), pending_.end(), [](auto& read) { return read.of_blocks; });
  }

 private:
  static constexpr uint64_t kMostBytesInWholeWords = 128;

  struct Read {
    int64_t batch;
    uint8_t* to;
    const uint8_t* from;
    uint64_t left;
    bool of_blocks, backwards;
    bool tears_words = left > kMostBytesInWholeWords;
  };

  uint64_t draw_piece(const Read& read) {
    const uint64_t bytes = 1 + line_.random_.below(read.left);
    return read.tears_words ? bytes : lesser(read.left, round_up<uint64_t>(bytes, kWordBytes));
  }

  void serve(size_t index, uint64_t bytes) {
    Read& read = pending_[index];
    if (read.of_blocks && line_.holds_blocks) return;
    const uint64_t at = read.backwards ? read.left - bytes : 0;
    if (flushes_) {
      reached.flushed += !bus_->empty();
      empty_bus();
    }
    if (bus_ && read.of_blocks) {
      bus_->push_back({read.to + at, {read.from + at, read.from + at + bytes}});
    } else {
      land(read.to + at, read.from + at, bytes);
    }
    if (!read.backwards) read.to += bytes, read.from += bytes;
    read.left -= bytes;
    reached.block_read_in_pieces += read.of_blocks && read.left > 0;
    if (read.left == 0) pending_.erase(pending_.begin() + index);
  }

  void empty_bus() {
    if (!bus_) return;
    for (const auto& [to, bytes] : *bus_) land(to, bytes.data(), bytes.size());
    bus_->clear();
  }

  void land(uint8_t* to, const uint8_t* from, uint64_t bytes) {
    const HlRegion pool = line_.destination_.pool();
    const uint64_t first = uintptr_t(to) - uintptr_t(pool.base);
    if (first < pool.bytes) {
      for (uint64_t block = first / block_bytes_; block * block_bytes_ < first + bytes; block++) {
        CHECK(open_to_mover(line_.destination_.state(), uint32_t(block)));
      }
    }
    memcpy(to, from, bytes);
  }

  Line& line_;
  const std::vector<HlRegion> remote_;
  const std::shared_ptr<Bus> bus_;  // null unless the port has a flusher
  const bool flushes_;
  const uint64_t block_bytes_ = line_.destination_.block_bytes();
  std::vector<HlRegion> local_;
  std::deque<Read> pending_;
  int64_t posted_ = 0;
  bool failed_ = false;
};

Port Line::open_port(bool with_flusher) {
  const auto bus = with_flusher ? std::make_shared<Endpoint::Bus>() : nullptr;
  Port port{std::make_unique<Endpoint>(*this, source_->holdings(), bus, false), nullptr};
  if (with_flusher) {
    port.flusher = std::make_unique<Endpoint>(*this, std::vector{destination_.pool()}, bus, true);
  }
  return port;
}

void Line::take_turn() {
  for (Endpoint* endpoint : endpoints_) endpoint->take_turn();
  reached.read_on_several_ports +=
      std::count_if(endpoints_.begin(), endpoints_.end(),
                    [](const Endpoint* endpoint) { return endpoint->reading_blocks(); }) > 1;
}

// One endpoint fails, and the others go on.
void Line::cut() {
  if (open()) (*std::next(endpoints_.begin(), random_.below(endpoints_.size())))->cut();
}

bool Line::reading_blocks() const {
  return std::any_of(endpoints_.begin(), endpoints_.end(),
                     [](const Endpoint* endpoint) { return endpoint->reading_blocks(); });
}

}  // namespace hl::test
