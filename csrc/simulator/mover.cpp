#include "simulator/mover.h"

namespace hl::simulator {

using mover::Job;

Mover::Mover(World& world, uint32_t node, HlMoverFigures& figures, std::function<void()> on_report)
    : world_(world), node_(node), figures_(figures), on_report_(std::move(on_report)) {}

void Mover::hear_device() {
  const uint64_t now_ns = world_.clock.now_ns();
  for (uint32_t i = 0; i < HL_MAX_PULLS; i++) {
    Job& job = jobs_[i];
    HlPull& pull = page_->pulls[i];
    if (pull.order % 2 == 1 && pull.order != job.order) {
      job = {&pull, pull.order, true, uint32_t(pull.source), pull.follows != 0};
      job.goal = uint32_t(pull.count);
      job.waiting = true;
      job.ask_at_ns = now_ns + world_.link.latency_ns;
      active_++;
    } else if (job.active && pull.order != job.order) {
      job.stop_at(job.landed);
      report(job);
    }
  }
  if (!copying_) world_.clock.wake(*this, now_ns);
}

void Mover::act() {
  const uint64_t now_ns = world_.clock.now_ns();
  if (Job* const job = std::exchange(copying_, nullptr)) {
    const uint32_t landed = held(*job, job->next - job->landed);  // some may have been evicted
    figures_.bytes += landed * world_.link.block_bytes;
    figures_.busy_ns += now_ns - copying_since_ns_;
    job->landed += landed;
    job->rounds = 0;
    if (job->landed < job->next) job->miss(job->landed, now_ns);
    report(*job);
  }
  for (uint32_t passed = 0; passed < HL_MAX_PULLS; passed++) {
    Job& job = jobs_[turn_++ % HL_MAX_PULLS];
    if (job.wants_round(now_ns) && start_round(job)) return;
  }
  for (const Job& job : jobs_) {
    if (job.active) world_.clock.wake(*this, job.ask_at_ns);
  }
}

// How many of the job's next blocks its source has.
uint32_t Mover::held(const Job& job, uint32_t most) const {
  const Node& source = *world_.nodes[job.node - 1];
  uint32_t count = 0;
  while (count < most && source.holds(job.pull->names[job.landed + count])) count++;
  return count;
}

bool Mover::start_round(Job& job) {
  const uint32_t count = held(job, std::min(job.goal - job.landed, world_.link.round_blocks));
  if (count == 0) {
    job.miss(job.landed, world_.clock.now_ns());
    report(job);
    return false;
  }
  job.next += count;
  job.rounds = 1;
  job.waiting = false;
  copying_ = &job;
  copying_since_ns_ = world_.clock.now_ns();
  world_.clock.wake(*this, world_.nodes[job.node - 1]->send_blocks(count));
  return true;
}

void Mover::report(Job& job) {
  job.active = !job.is_over();
  if (job.active && job.landed == job.reported) return;
  job.reported = job.landed;
  store_counter(&job.pull->report, pack_report(job.order, {job.landed, !job.active}));
  active_ -= !job.active;
  if (!job.active && job.landed > 0) {
    const uint32_t tokens = job.landed * HL_BLOCK_TOKENS;
    world_.news.push_back({HL_NEWS_PULLED, node_, {}, job.node, tokens, job.pull->names[0]});
  }
  on_report_();
}

}  // namespace hl::simulator
