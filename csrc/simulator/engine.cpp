#include "simulator/engine.h"

#include "fabric/shm_endpoint.h"
#include "scheduler/scheduler.h"
#include "simulator/pool.h"

namespace hl::simulator {
namespace {

constexpr uint64_t kEpoch = 1;
constexpr uint64_t kRefillNs = 50'000;     // for the frontend to fill a ring that was drained
constexpr uint64_t kWatchNs = 10'000'000;  // between an idle device's looks at its pulls

}  // namespace

Engine::Engine(World& world, const HlSchedulerConfig& config, const HlStepCosts& costs)
    : Node(world, config.blocks),
      config_(config),
      costs_(costs),
      workspace_(workspace_bytes(config)),
      slot_(slot_bytes(config.slot)),
      channel_(std::make_unique<MemoryEndpoint>(
                   std::vector<HlRegion>{{slot_.get(), slot_bytes(config.slot), true}}),
               config.slot, kEpoch),
      mover_(world, number_, directory_->mover, [this] { rouse(); }),
      last_token_ns_(config.slot.request_credits) {
  SchedulerMemory memory{};
  memory.workspace = workspace_.get();
  memory.control = &control_;
  memory.status = status_.get();
  memory.slots[0] = slot_.get();
  memory.directory = directory_.get();
  memory.pulls = mover_.page();
  control_.lease[0] = kEpoch;
  start(team_, state_, config, memory, world.clock.now_ns());
}

void Engine::send(const void* record) {
  HlRecordHeader header;
  memcpy(&header, record, sizeof header);
  if (!unsent_.empty() || channel_.stage(record) == 0) {
    const auto* const bytes = static_cast<const uint8_t*>(record);
    unsent_.emplace_back(bytes, bytes + header.bytes);
  }
  rouse();
}

void Engine::await(HlName name) {
  awaited_.push_back(name);
  announce_awaited();
}

void Engine::act() {
  const uint64_t now_ns = world_.clock.now_ns();
  if (stepping_) {
    // Tokens vary, or equal prompts would share the blocks that they generate.
    for (uint32_t row = 0; row < state_.batch.logit_rows; row++) {
      state_.batch.chosen[row] = {uint32_t(draws_++ % config_.vocab_size), 0};
    }
    commit(team_, state_, now_ns);
  }
  write_commands();
  poll(team_, state_, now_ns);
  stepping_ = plan(team_, state_, now_ns);
  if (stepping_) world_.clock.wake(*this, now_ns + step_ns());
  if (std::exchange(state_.pulls.has_news, false)) mover_.hear_device();

  const Changes& changes = follow_log();
  for (Pool* const pool : world_.pools) pool->follow(*this, changes);
  announce_awaited();
  read_events();
  if (stepping_) return;
  if (!unsent_.empty()) world_.clock.wake(*this, now_ns + kRefillNs);
  if (mover_.busy()) world_.clock.wake(*this, now_ns + kWatchNs);
}

void Engine::rouse() {
  if (!stepping_) world_.clock.wake(*this, world_.clock.now_ns());
}

void Engine::write_commands() {
  while (!unsent_.empty() && channel_.stage(unsent_.front().data()) > 0) unsent_.pop_front();
  channel_.flush();
  channel_.beat();
}

// Of a request's tokens only the first is news.
void Engine::read_events() {
  const uint64_t now_ns = world_.clock.now_ns();
  HlReceived received;
  channel_.receive(received);
  for (uint32_t at = 0; at < received.bytes;) {
    const auto* const words = reinterpret_cast<const uint64_t*>(received.records + at);
    const auto [header, handle, reason, cached_tokens] = from_words<HlFinal>(words);
    uint64_t& last_ns = last_token_ns_[handle.index];
    if (header.kind == HL_RECORD_FINAL) {
      world_.news.push_back({HL_NEWS_FINAL, number_, handle, reason, cached_tokens, {}});
    } else if (last_ns == 0) {
      const auto token = from_words<HlToken>(words);
      world_.news.push_back(
          {HL_NEWS_FIRST_TOKEN, number_, handle, token.position, token.cached_tokens, {}});
    } else {
      world_.gaps.push_back(float(double(now_ns - last_ns) / 1e9));
    }
    last_ns = header.kind == HL_RECORD_FINAL ? 0 : now_ns;
    at += header.bytes;
  }
}

void Engine::announce_awaited() {
  const auto announce = [&](HlName name) {
    if (!holds(name)) return false;
    world_.news.push_back({HL_NEWS_PUBLISHED, number_, {}, 0, 0, name});
    return true;
  };
  awaited_.erase(std::remove_if(awaited_.begin(), awaited_.end(), announce), awaited_.end());
}

uint64_t Engine::step_ns() const {
  const Batch& batch = state_.batch;
  double seconds = costs_.step + costs_.row * batch.logit_rows +
                   costs_.token * std::max(batch.tokens - costs_.free_tokens, 0.0);
  for (uint32_t i = 0; i < batch.sequences; i++) {
    const double count = batch.token_count[i];
    const double attended = count * (batch.position[batch.first_token[i]] + (count + 1) / 2);
    seconds += attended * (i < batch.decodes ? costs_.decode_position : costs_.prompt_position);
  }
  return std::max<uint64_t>(uint64_t(seconds * 1e9), 1);
}

}  // namespace hl::simulator
