#include "simulation/overload.h"

namespace hl::test {
namespace {

constexpr uint64_t kStepOverheadNs = 200000, kNsPerWork = 50;
constexpr uint32_t kLongestPrompt = 150, kMostNewTokens = 40;
// The shares are of so many tokens. The flood has had twice as many to itself before.
constexpr uint32_t kSharedTokens = 4000;
constexpr uint32_t kMostStragglingSteps = 3000;
constexpr int32_t kUrgent = -5, kLeastUrgent = INT32_MAX;

HlSchedulerConfig draw_overloaded_config(Random& random) {
  HlSchedulerConfig config = draw_config(random);
  config.connections = 2;
  config.seats = config.logit_budget = random.between(4, 12);
  config.token_budget = config.seats + random.among({8, 40, 100});
  config.attention_parity = 200;
  config.max_length = kLongestPrompt + kMostNewTokens;
  config.vocab_size = 1000;
  config.blocks = config.seats * random.among({3, 4, 12});  // so either may be what runs out
  config.priority_patience_ns = 20 * kMillisecond;
  config.slot = {16384, 16384, 4 * config.seats, 4 * config.seats, 0, 0};
  return config;
}

}  // namespace

Overload::Overload(uint64_t seed, std::unique_ptr<Device> device)
    : random_(seed),
      engine_(draw_overloaded_config(random_), std::move(device)),
      flood_(engine_, 1),
      latecomer_(engine_, 2) {}

uint64_t Overload::run() {
  flood_.open_jobs = 3 * engine_.config.seats;
  while (flood_.service < 2 * kSharedTokens) step();
  latecomer_.open_jobs = engine_.config.seats + 2;
  check_shares();
  check_stragglers();
  flood_.open_jobs = latecomer_.open_jobs = 0;
  for (uint32_t i = 0; flood_.frontend.jobs().size() + latecomer_.frontend.jobs().size(); i++) {
    CHECK(i < kMostStragglingSteps);
    step();
  }
  check_all_free(engine_.state());
  reached.preempted += engine_.state().status.preemptions;
  return engine_.decisions();
}

void Overload::check_shares() {
  flood_.service = 0;
  while (flood_.service + latecomer_.service < kSharedTokens) step();
  if (latecomer_.service < kSharedTokens * 2 / 5)
    fail(__FILE__, __LINE__, "the flood took a share");
  if (flood_.service < kSharedTokens * 2 / 5) fail(__FILE__, __LINE__, "idling earned a share");
}

// Every request that is open now has to end, and so have those that are the easiest to pass.
void Overload::check_stragglers() {
  submit(flood_, kLongestPrompt, kMostNewTokens, kUrgent);
  submit(flood_, 1, kMostNewTokens, 0);
  submit(flood_, kLongestPrompt, kMostNewTokens, kLeastUrgent);
  const size_t open = jobs_.size();
  uint32_t steps = 0;
  for (size_t i = 0; i < open; i++) {
    for (; jobs_[i].reason == 0; steps++) {
      if (steps == kMostStragglingSteps) fail(__FILE__, __LINE__, "a request starved");
      step();
      CHECK(engine_.state().inbox.queue_size > 0);
    }
  }
}

Job& Overload::submit(Tenant& tenant, uint32_t prompt_tokens, uint32_t max_tokens,
                      int32_t priority) {
  Job& job = jobs_.emplace_back();
  job.prompt.resize(prompt_tokens);
  for (uint32_t& token : job.prompt) token = random_.below(engine_.config.vocab_size);
  job.max_tokens = max_tokens;
  job.tenant = {jobs_.size(), tenant.account};  // as with a salt of its own
  job.account = tenant.account;
  job.priority = priority;
  tenant.frontend.submit(job);
  return job;
}

void Overload::keep_up_the_load() {
  while (flood_.frontend.jobs().size() < flood_.open_jobs) {
    const uint32_t prompt_tokens = random_.between(2, 30);
    submit(flood_, prompt_tokens, random_.between(1, kMostNewTokens), kUrgent);
  }
  while (latecomer_.frontend.jobs().size() < latecomer_.open_jobs) {
    const uint32_t prompt_tokens = random_.between(20, 70);
    submit(latecomer_, prompt_tokens, random_.between(1, 10), kLeastUrgent);
  }
}

void Overload::step() {
  const State& s = engine_.state();
  keep_up_the_load();
  for (Tenant* tenant : {&flood_, &latecomer_}) {
    tenant->frontend.link.beat();
    tenant->frontend.send();
  }
  engine_.poll(now_ns_);
  SerialTeam team;
  const uint32_t oldest = team.least(s.seats.count, [&](uint32_t age) {
    return s.seats.resident(s.seats.by_age[age]) ? Rank{} : unranked();
  });
  const uint32_t its_seat = oldest == kNone ? kNone : s.seats.by_age[oldest];
  const bool has_work = engine_.plan(now_ns_);
  if (oldest != kNone &&
      std::count(s.batch.seat, s.batch.seat + s.batch.sequences, its_seat) == 0) {
    fail(__FILE__, __LINE__, "the oldest did not advance");
  }
  for (uint32_t i = 0; i < s.batch.sequences; i++) {
    const bool floods = s.seats.connection[s.batch.seat[i]] == flood_.frontend.link.lease.slot;
    (floods ? flood_ : latecomer_).service += s.batch.token_count[i];
  }
  now_ns_ += kStepOverheadNs + s.pacer.planned_work * kNsPerWork;
  if (has_work) engine_.run_and_commit(now_ns_);
  for (Tenant* tenant : {&flood_, &latecomer_}) tenant->frontend.receive();
}

}  // namespace hl::test
