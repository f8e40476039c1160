// The time of one scheduler step (poll, plan and commit) with every seat taken and the pool full of
// cached blocks, and then with so few requests that they speculate. The model and the frontend run
// between the timed calls. scheduler_step.py gives it a config, and reads the times.
#include <chrono>
#include <cstdio>

#include "check.h"
#include "fabric/channel.h"
#include "fabric/shm_endpoint.h"
#include "scheduler/scheduler.h"
#include "simulation/job.h"
#include "simulation/random.h"

namespace hl::test {
namespace {

constexpr uint32_t kTimedSteps = 20000;
constexpr uint32_t kQueued = 8;  // so that a seat is taken again in the step after it is left
constexpr uint32_t kSpeculating = 16;
constexpr uint32_t kShortestPrompt = 64;
constexpr uint32_t kStopId = 0;
constexpr uint64_t kEpoch = 1, kStepNs = 50000000;

// Exactly one, so that a program that is older than the package is noticed.
bool read_config(HlSchedulerConfig& config) {
  if (fread(&config, sizeof config, 1, stdin) != 1 || getchar() != EOF) return false;
  config.name_key = kNameKey;
  return true;
}

template <class Work>
double microseconds_of(Work work) {
  const auto started = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - started)
      .count();
}

class Bench {
 public:
  Bench(const HlSchedulerConfig& config, uint32_t requests) : config_(config) {
    SchedulerMemory memory{};
    memory.workspace = workspace_.data();
    memory.control = &control_;
    memory.status = status_.get();
    memory.directory = reinterpret_cast<HlDirectoryHead*>(directory_.data());
    memory.pulls = pulls_.get();
    for (uint32_t i = 0; i < config_.connections; i++) memory.slots[i] = slots_[i].data();
    control_.lease[0] = kEpoch;
    start(team_, state, config_, memory, now_ns_);
    for (uint32_t index = 0; index < requests; index++) idle_.push_back({index, 0});
  }

  double step() {
    play_frontend();
    const double before_model = microseconds_of([&] {
      poll(team_, state, now_ns_);
      CHECK(plan(team_, state, now_ns_));
    });
    for (uint32_t row = 0; row < state.batch.logit_rows; row++) {
      state.batch.chosen[row] = {next_token(row), 0};
    }
    now_ns_ += kStepNs;
    return before_model + microseconds_of([&] { commit(team_, state, now_ns_); });
  }

  State state;

 private:
  using Words = std::vector<uint64_t>;

  uint32_t draw_token() { return random_.between(kStopId + 1, config_.vocab_size - 1); }

  // It copies from earlier in its text, with one change in fifty tokens.
  uint32_t next_token(uint32_t row) {
    const uint32_t position = state.batch.predicted_position(row);
    if (random_.one_in(50)) return draw_token();
    return state.seats.tokens[state.batch.row_seat[row]][position - kShortestPrompt];
  }

  void play_frontend() {
    HlReceived received;
    CHECK(channel_.beat() == 0 && channel_.receive(received) == 0);
    for (uint32_t at = 0; at < received.bytes;) {
      const auto [header, handle] =
          from_words<HlCancel>(reinterpret_cast<const uint64_t*>(received.records + at));
      if (header.kind == HL_RECORD_FINAL) idle_.push_back({handle.index, handle.generation + 1});
      at += header.bytes;
    }
    for (int i = 0; i < 32 && !idle_.empty(); i++, idle_.pop_back()) submit(idle_.back());
    CHECK_EQ(channel_.flush(), 0);
  }

  void submit(HlHandle handle) {
    Job job;
    job.prompt.resize(random_.between(kShortestPrompt, 192));
    for (uint32_t& token : job.prompt) token = draw_token();
    job.max_tokens = random_.between(200, 800);
    job.stop_ids = {kStopId};
    job.sampling.logprobs = -1;
    for (const Record& record : encode(job, handle)) CHECK_EQ(channel_.stage(record.data()), 1);
  }

  const HlSchedulerConfig config_;
  Words workspace_ = Words(workspace_bytes(config_) / kWordBytes);
  std::vector<Words> slots_{config_.connections, Words(slot_bytes(config_.slot) / kWordBytes)};
  HlControl control_{};
  std::unique_ptr<HlStatusRegion> status_ = std::make_unique<HlStatusRegion>();
  Words directory_ = Words(directory_layout(config_.blocks, config_.blocks).bytes / kWordBytes);
  std::unique_ptr<HlPullPage> pulls_ = std::make_unique<HlPullPage>();
  Channel channel_{
      std::make_unique<MemoryEndpoint>(std::vector<HlRegion>{
          {reinterpret_cast<uint8_t*>(slots_[0].data()), slot_bytes(config_.slot), true}}),
      config_.slot, kEpoch};
  SerialTeam team_;
  Random random_{0};
  std::vector<HlHandle> idle_;
  uint64_t now_ns_ = 0;
};

void report(const char* name, const std::vector<double>& microseconds) {
  printf("%s", name);
  for (const double time : microseconds) printf(" %.2f", time);
  printf("\n");
}

}  // namespace
}  // namespace hl::test

int main() {
  HlSchedulerConfig config;
  if (!hl::test::read_config(config)) {
    fprintf(stderr, "standard input is not a config of this build\n");
    return 1;
  }
  hl::test::Bench bench(config, config.seats + hl::test::kQueued);
  const hl::State& s = bench.state;
  // Until each block has been evicted about twice.
  while (s.pool.log.head < 5 * s.config.blocks) bench.step();

  std::vector<double> full;
  while (full.size() < hl::test::kTimedSteps) {
    const double time = bench.step();
    if (s.batch.sequences == s.config.seats) full.push_back(time);
  }
  hl::test::report("full", full);

  hl::test::Bench few(config, hl::test::kSpeculating);
  while (few.state.pool.log.head < 5 * s.config.blocks) few.step();
  std::vector<double> drafting;
  for (uint32_t i = 0; i < hl::test::kTimedSteps; i++) drafting.push_back(few.step());
  const HlLoad& load = few.state.load;
  CHECK(load.accepted_tokens > 0 && load.accepted_tokens < load.draft_tokens);
  hl::test::report("drafting", drafting);
}
