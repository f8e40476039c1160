#include "fabric/mover/source.h"

#include <utility>

#include "fabric/mover/validity.h"

namespace hl::mover {
namespace {

bool is_plausible(const HlDirectoryLayout& layout) {
  const bool power_of_two = layout.buckets > 0 && (layout.buckets & (layout.buckets - 1)) == 0;
  const bool aligned = (layout.ways | layout.sequences | layout.names) % kWordBytes == 0;
  return power_of_two && aligned && layout.blocks <= layout.entries;
}

void add_to(uint64_t& figure, uint64_t amount) { store_checksummed(&figure, figure + amount); }

}  // namespace

Source::Source(const Settings& settings, const HlDirectoryLayout& layout, std::vector<Port> ports)
    : settings_(settings), remote_blocks_(layout.blocks) {
  if (ports.empty() || !is_plausible(layout)) return;
  for (uint32_t i = 0; i < kRounds; i++) rounds_[i].readings = &readings_[i];
  const uint64_t fitting = settings.round_bytes * ports.size() / settings.block_bytes;
  round_blocks_ = uint32_t(std::clamp<uint64_t>(fitting, 1, kRoundBlocks));
  const HlRegion readings{reinterpret_cast<uint8_t*>(readings_.data()), kRounds * sizeof(Readings),
                          true};
  link_.emplace(std::move(ports), layout, settings.pool, settings.block_bytes, readings);
}

void Source::start_round(Job& job, uint64_t now_ns) {
  Round& round = at(started_++);
  round.job = &job;
  round.first = job.next;
  round.count = std::min(round_blocks_, job.goal - job.next);
  round.wanted = true;
  job.next += round.count;
  job.rounds++;
  enter(round, kLookUp, now_ns);
}

bool Source::advance(uint64_t now_ns) {
  if (!is_open()) return false;
  if (is_reading() && at(finished_).phase != kLookUp) busy_ns_ += now_ns - advanced_at_ns_;
  advanced_at_ns_ = now_ns;
  if (!link_->poll()) return fail(), true;

  bool changed = false;
  for (uint64_t number = finished_; number < started_; number++) {
    Round& round = at(number);
    if (!link_->has_completed(round)) {
      if (now_ns - round.posted_at_ns > settings_.timeout_ns) return fail(), true;
    } else if (number == finished_ || at(number - 1).phase > round.phase) {
      changed |= take_on(round, now_ns);
    }
  }
  return changed;
}

// The round's phase is complete, and every older round is further on.
bool Source::take_on(Round& round, uint64_t now_ns) {
  const auto next = Phase(round.phase + 1);
  if (in_phase_[next] == kRoundsPerPhase) return false;
  in_phase_[round.phase]--;
  if (round.wanted && round.phase == kLookUp) find_blocks(round, now_ns);
  // Once it has copied, even a round that is not wanted has to flush.
  if (!round.wanted && next <= kCopy) round.count = 0;
  if (next != kPhases) return enter(round, next, now_ns), true;

  if (round.wanted) commit(round, now_ns);
  round.job->rounds--;
  finished_++;
  return true;
}

void Source::enter(Round& round, Phase phase, uint64_t now_ns) {
  round.phase = phase;
  in_phase_[phase]++;
  if (round.count == 0) return;
  if (phase == kCopy && settings_.before_writing) {
    for (uint32_t i = 0; i < round.count; i++) settings_.before_writing(round.local()[i]);
  }
  posted_at_ns_ = round.posted_at_ns = now_ns;
  link_->post(round);
}

void Source::find_blocks(Round& round, uint64_t now_ns) {
  for (uint32_t i = 0; i < round.count; i++) {
    const uint64_t* const ways = round.readings->ways[i];
    const uint64_t* const way = std::find_if(ways, ways + HL_DIRECTORY_WAYS, [&](uint64_t word) {
      return way_matches(word, round.names()[i]) && block_in(word) < remote_blocks_;
    });
    if (way == ways + HL_DIRECTORY_WAYS) return miss(round, i, now_ns);
    round.remote[i] = block_in(*way);
  }
  round.job->waiting = false;
}

void Source::commit(Round& round, uint64_t now_ns) {
  const Readings& read = *round.readings;
  const auto passes = [&](uint32_t i) {
    return is_valid(read.before[i], read.after[i], read.names[i], round.names()[i]);
  };
  uint32_t leading = 0, rejected = 0;
  for (uint32_t i = 0; i < round.count; i++) {
    rejected += !passes(i);
    leading += rejected == 0;
  }
  round.job->landed += leading;
  if (leading > 0) round.job->pause_ns = 0;
  if (rejected > 0) miss(round, leading, now_ns);

  HlMoverFigures& figures = *settings_.figures;
  add_to(figures.bytes, leading * settings_.block_bytes);
  add_to(figures.busy_ns, std::exchange(busy_ns_, 0));
  add_to(figures.rejected_blocks, rejected);
}

// The round keeps its blocks before `index`.
void Source::miss(Round& round, uint32_t index, uint64_t now_ns) {
  round.count = index;
  drop_rounds(*round.job, round.first + index);
  round.job->miss(round.first + index, now_ns);
}

void Source::drop_rounds(const Job& job, uint32_t index) {
  for (uint64_t number = finished_; number < started_; number++) {
    Round& round = at(number);
    if (round.job == &job && round.first >= index) round.wanted = false;
  }
}

void Source::close() {
  link_.reset();
  while (is_reading()) at(finished_++).job->rounds--;
}

void Source::fail() {
  close();
  add_to(settings_.figures->failed_connections, 1);
}

void Source::wait(std::chrono::microseconds longest) {
  const Round* longest_pending = nullptr;
  for (uint64_t number = finished_; number < started_; number++) {
    const Round& round = at(number);
    if (link_->has_completed(round)) continue;
    if (!longest_pending || round.posted_at_ns < longest_pending->posted_at_ns) {
      longest_pending = &round;
    }
  }
  if (longest_pending) link_->wait(*longest_pending, longest);
}

}  // namespace hl::mover
