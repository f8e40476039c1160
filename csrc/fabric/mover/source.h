// The rounds in flight from one source. They pass through the phases in order, as on a conveyor.
#pragma once

#include <functional>
#include <optional>

#include "fabric/mover/link.h"

namespace hl::mover {

// Rounds in one phase at a time. The small reads of the later rounds queue behind the data of the
// earlier ones, so a round is ready to copy whenever a copy ends, and the link never drains.
constexpr uint32_t kRoundsPerPhase = 4;
constexpr uint32_t kRounds = kPhases * kRoundsPerPhase;
static_assert(kRounds * (2 * kRoundBlocks + 1) <= HL_MAX_PENDING_TRANSFERS);

struct Settings {
  HlRegion pool;
  uint64_t block_bytes;
  HlMoverFigures* figures;
  uint64_t timeout_ns;  // for the reads of one phase
  uint64_t round_bytes = kRoundBytes;
  // If set, it is told of each block of the pool before a read into it is posted.
  std::function<void(uint32_t block)> before_writing = nullptr;
};

class Source {
 public:
  // It changes nothing but the endpoints, so any thread may make one. With no port, or a layout
  // that no directory has, it is closed from the start.
  Source(const Settings& settings, const HlDirectoryLayout& layout, std::vector<Port> ports);

  bool is_open() const { return link_.has_value(); }
  bool is_reading() const { return started_ != finished_; }
  bool has_room() const { return is_open() && in_phase_[kLookUp] < kRoundsPerPhase; }
  uint64_t posted_at_ns() const { return posted_at_ns_; }

  // Takes the job's next blocks. There must be room.
  void start_round(Job& job, uint64_t now_ns);

  // Polls, and takes each round one phase on if it can. True if anything changed. It closes the
  // source if a connection has failed or a phase has timed out.
  bool advance(uint64_t now_ns);

  // The job no longer wants its rounds that start at `index` or later.
  void drop_rounds(const Job& job, uint32_t index);

  // Destroys the endpoints, which ends every round.
  void close();

  void wait(std::chrono::microseconds longest);

  uint32_t turn = 0;  // the pull that is asked first for a round

 private:
  Round& at(uint64_t number) { return rounds_[number % kRounds]; }
  bool take_on(Round& round, uint64_t now_ns);
  void enter(Round& round, Phase phase, uint64_t now_ns);
  void find_blocks(Round& round, uint64_t now_ns);
  void commit(Round& round, uint64_t now_ns);
  void miss(Round& round, uint32_t index, uint64_t now_ns);
  void fail();

  const Settings& settings_;
  const uint32_t remote_blocks_;
  uint32_t round_blocks_ = 0;

  Round rounds_[kRounds]{};
  uint64_t started_ = 0, finished_ = 0;
  uint32_t in_phase_[kPhases + 1]{};
  uint64_t posted_at_ns_ = 0, advanced_at_ns_ = 0;
  uint64_t busy_ns_ = 0;  // since the last commit, so a source that hangs spoils no measured rate

  std::vector<Readings> readings_{kRounds};
  std::optional<Link> link_;  // after the memory that it has registered
};

}  // namespace hl::mover
