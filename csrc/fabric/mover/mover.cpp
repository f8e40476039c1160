#include "fabric/mover/mover.h"

namespace hl {

using mover::Job;
using mover::Source;

namespace {

// A host that was stopped must not blame its sources when it continues.
constexpr uint64_t kLeastStepsToTimeOut = 4;

}  // namespace

Mover::Mover(HlPullPage* page, mover::Settings settings) : settings_(std::move(settings)) {
  for (uint32_t i = 0; i < HL_MAX_PULLS; i++) jobs_[i].pull = &page->pulls[i];
}

void Mover::add_source(uint32_t node, std::unique_ptr<Source> source) {
  remove_source(node);
  if (source->is_open()) sources_[node] = std::move(source);
}

std::unique_ptr<Source> Mover::remove_source(uint32_t node) {
  auto entry = sources_.extract(node);
  if (!entry) return nullptr;
  if (entry.mapped()->is_reading()) entry.mapped()->close();
  for (Job& job : jobs_) {
    if (job.active && job.node == node) job.stop_at(job.landed);
  }
  return std::move(entry.mapped());
}

std::vector<uint32_t> Mover::sources() {
  std::vector<uint32_t> working;
  for (auto& [node, source] : sources_) {
    if (!source->is_reading()) source->advance(clock_ns_);
    if (source->is_open()) working.push_back(node);
  }
  return working;
}

Activity Mover::step(uint64_t now_ns) {
  clock_ns_ += std::min(now_ns - stepped_at_ns_, settings_.timeout_ns / kLeastStepsToTimeOut + 1);
  stepped_at_ns_ = now_ns;
  for (Job& job : jobs_) hear_device(job);

  Activity activity;
  for (auto entry = sources_.begin(); entry != sources_.end();) {
    const uint32_t node = entry->first;
    Source& source = *(entry++)->second;
    if (source.is_reading()) activity.progressed |= source.advance(clock_ns_);
    activity.progressed |= start_rounds(node, source);
    activity.reading |= source.is_reading();
    if (!source.is_open()) remove_source(node);
  }

  for (Job& job : jobs_) {
    if (job.active) activity.reported |= report(job);
    if (!job.active || !job.waiting || job.rounds > 0) continue;
    const uint64_t pause_ns = job.ask_at_ns - std::min(job.ask_at_ns, clock_ns_);
    // If it is due already, it waits for room, which comes with a completion.
    if (pause_ns > 0) activity.pause_ns = std::min(pause_ns, activity.pause_ns.value_or(pause_ns));
  }
  return activity;
}

void Mover::wait(std::chrono::microseconds longest) {
  Source* liveliest = nullptr;
  for (auto& [node, source] : sources_) {
    if (!source->is_reading()) continue;
    if (!liveliest || source->posted_at_ns() > liveliest->posted_at_ns()) liveliest = source.get();
  }
  if (liveliest) liveliest->wait(longest);
}

Source* Mover::find(uint32_t node) const {
  const auto entry = sources_.find(node);
  return entry == sources_.end() ? nullptr : entry->second.get();
}

void Mover::hear_device(Job& job) {
  const uint64_t order = load_counter(&job.pull->order);
  if (order == 0) return;
  const uint64_t posted = order - (order % 2 == 0);
  if (!job.active && posted != job.order) accept(job, posted);
  if (!job.active || order == job.order) return;
  job.stop_at(job.landed);
  if (Source* const source = find(job.node)) source->drop_rounds(job, 0);
}

void Mover::accept(Job& job, uint64_t order) {
  const HlPull& pull = *job.pull;
  job = {job.pull, order, true, uint32_t(pull.source), pull.follows != 0};
  if (!find(job.node)) return;
  const uint64_t count = std::min<uint64_t>(pull.count, HL_PULL_BLOCKS);
  const uint64_t pool_blocks = settings_.pool.bytes / settings_.block_bytes;
  while (job.goal < count && pull.blocks[job.goal] < pool_blocks) job.goal++;
}

// One round for each pull in turn.
bool Mover::start_rounds(uint32_t node, Source& source) {
  bool started = false;
  uint32_t index = source.turn;
  for (uint32_t passed = 0; passed < HL_MAX_PULLS && source.has_room();) {
    Job& job = jobs_[index];
    index = (index + 1) % HL_MAX_PULLS;
    passed++;
    if (job.node != node || !job.wants_round(clock_ns_)) continue;
    source.start_round(job, clock_ns_);
    source.turn = index;
    started = true;
    passed = 0;
  }
  return started;
}

bool Mover::report(Job& job) {
  job.active = !job.is_over();
  if (job.active && job.landed == job.reported) return false;
  job.reported = job.landed;
  store_counter(&job.pull->report, pack_report(job.order, {job.landed, !job.active}));
  return true;
}

}  // namespace hl
