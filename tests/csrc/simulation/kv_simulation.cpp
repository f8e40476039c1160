#include "simulation/kv_simulation.h"

#include <utility>

#include "simulation/pull_watch.h"

namespace hl::test {
namespace {

constexpr uint32_t kStormyKvSteps = 250, kMostOpenJobs = 8;
constexpr uint32_t kNoSuchNode = 0xdead;

}  // namespace

KvSimulation::KvSimulation(uint64_t seed, NewDevice new_device)
    : random_(seed),
      new_device_(std::move(new_device)),
      shape_(draw_node_shape(random_)),
      arrival_odds_(random_.among({1, 1, 3})),
      fault_odds_(random_.among({40, 300, 3000})),
      slowness_(random_.among({0, 1, 3, 8})) {
  members_.resize(random_.between(2, 3));
  for (auto& member : members_) member = start_member();
}

KvSimulation::~KvSimulation() = default;

std::unique_ptr<KvSimulation::Member> KvSimulation::start_member() {
  return std::make_unique<Member>(++last_id_, shape_, new_device_(), truth_);
}

template <class Condition>
void KvSimulation::step_until(Condition met) {
  // Far more than the open jobs need, even one after the other and one token in each step.
  const uint32_t most_steps = 1000 + 8 * kMostOpenJobs * shape_.config.max_length;
  for (uint32_t i = 0; !std::all_of(members_.begin(), members_.end(), met); i++) {
    CHECK(i < most_steps);
    step();
  }
}

uint64_t KvSimulation::run() {
  for (uint32_t i = 0; i < kStormyKvSteps; i++) step();
  stormy_ = false;  // a frozen host now stays so, as does a hung line
  step_until([](auto& member) { return member->frontend.jobs().empty(); });
  for (const Sent& sent : sent_) CHECK(sent.job.reason != 0);
  for (auto& member : members_) {
    reached.ended_beside_frozen_mover += member->frozen && member->s.pulls.reserved_blocks > 0;
    member->frozen = false;
  }
  step_until([](auto& member) { return member->s.pulls.busy == 0; });
  for (auto& member : members_) {
    check_all_free(member->s);
    CHECK_EQ(member->s.inbox.waiting_tokens, 0);
    tally(*member);
  }
  return decisions_;
}

void KvSimulation::step() {
  if (strikes(arrival_odds_)) hand_out_job();
  for (auto& member : members_) {
    if (strikes(is_copying(*member) ? fault_odds_ : 30 * fault_odds_)) crash(member);
    play_frontend(*member);
    play_host(*member);
    // The devices run at uneven speeds, so a source may take many steps within one READ.
    for (uint32_t calls = random_.below(4); calls > 0; calls--) {
      play_device(*member);
      anyone().move_blocks(now_ns_);
    }
    member->move_blocks(now_ns_);
  }
  now_ns_ += random_.between(100, 1000) * 1000;
}

void KvSimulation::hand_out_job() {
  Member& to = anyone();
  if (to.frontend.jobs().size() >= kMostOpenJobs) return;
  const Sent* const earlier = draw_earlier(to);
  const uint32_t holder = earlier ? earlier->node : 0;
  Job job = draw_kv_job(random_, shape_.config, earlier ? &earlier->job : nullptr);

  Member& prefiller = anyone();
  const bool disaggregated = random_.one_in(3) && &prefiller != &to && !job.refusal &&
                             prefiller.frontend.jobs().size() < kMostOpenJobs;
  if (disaggregated) {
    Sent& prefill = sent_.emplace_back(Sent{job, 0});
    prefill.job.max_tokens = 0;
    if (random_.one_in(3)) prefill.job.source = draw_source(job, holder);
    send(prefill, prefiller);
    job.source = {prefiller.id, uint32_t(job.prompt.size() / HL_BLOCK_TOKENS + HL_KV_FOLLOWS)};
  } else if (!random_.one_in(5)) {
    job.source = draw_source(job, holder);
  }
  for (uint32_t choices = random_.among({1, 1, 1, 1, 2, 3}); choices > 0; choices--) {
    send(sent_.emplace_back(Sent{job, 0}), to);
  }
}

// Mostly one whose prefix another node holds, and `to` does not.
const KvSimulation::Sent* KvSimulation::draw_earlier(const Member& to) {
  const size_t recent = lesser<size_t>(sent_.size(), 24);
  const Sent* earlier = nullptr;
  for (uint32_t tries = recent ? random_.among({1, 20, 20}) : 0; tries > 0; tries--) {
    earlier = &sent_[sent_.size() - 1 - random_.below(recent)];
    const Member* const holder = find(earlier->node);
    if (holder && holder->holds(earlier->job) && !to.holds(earlier->job)) break;
  }
  return earlier;
}

const KvSimulation::Member* KvSimulation::find(uint32_t id) const {
  for (const auto& member : members_) {
    if (member->id == id) return member.get();
  }
  return nullptr;
}

void KvSimulation::send(Sent& sent, Member& to) {
  sent.node = to.id;
  to.submit(sent.job);
}

// Mostly the node that had the prefix, which may since have evicted it, or crashed.
HlKvSource KvSimulation::draw_source(const Job& job, uint32_t holder) {
  const uint32_t blocks = uint32_t(job.known_tokens().size() / HL_BLOCK_TOKENS);
  const uint32_t any_node = anyone().id, some_blocks = random_.below(blocks + 1);
  HlKvSource source;
  source.node = random_.one_in(6) ? random_.among({any_node, any_node, kNoSuchNode}) : holder;
  source.blocks = random_.among({blocks, blocks, blocks, some_blocks, HL_KV_FOLLOWS - 1});
  if (random_.one_in(10)) source.blocks += HL_KV_FOLLOWS;
  reached.source_unknown += source.node == kNoSuchNode;
  reached.source_overstated += source.blocks % HL_KV_FOLLOWS > blocks;
  reached.source_restarted += source.node == holder && holder != 0 && !find(holder);
  return source;
}

void KvSimulation::play_frontend(Member& member) {
  Frontend& frontend = member.frontend;
  frontend.link.beat();
  if (strikes(100)) member.deaf_turns = random_.below(40);
  if (member.deaf_turns > 0) {
    member.deaf_turns--;
  } else {
    frontend.receive();
  }
  CHECK(!frontend.link.closed());
  frontend.send();
  for (Job* job : frontend.jobs()) {
    if (strikes(150)) frontend.cancel(*job);
  }
}

void KvSimulation::play_host(Member& member) {
  if (strikes(member.frozen ? 80 : 4 * fault_odds_)) member.frozen = !member.frozen;
  for (auto& [source, line] : member.lines) {
    const uint32_t odds = line.reading_blocks() ? fault_odds_ / 4 : 10 * fault_odds_;
    if (strikes(odds)) line.cut();
    if (strikes(odds)) line.hung = !line.hung;
    if (strikes(4 * fault_odds_)) line.slowness = random_.among({slowness_, 30});
  }
  if (member.frozen || !random_.one_in(3)) return;
  const Member& peer = anyone();
  if (&peer != &member && !member.connected(peer.id)) {
    const uint32_t ports = random_.among({1, 1, 2, 3});
    member.connect(peer, ports, random_.one_in(3)).slowness = slowness_;
  }
  if (strikes(fault_odds_)) member.forget(random_.between(1, last_id_));
}

void KvSimulation::play_device(Member& member) {
  Engine& engine = *member.engine;
  engine.poll(now_ns_);
  const PullWatch watch(member.s);
  if (!member.in_step) {
    member.in_step = engine.plan(now_ns_);
  } else if (random_.one_in(2)) {
    member.in_step = engine.run_and_plan(now_ns_);
  } else {
    engine.run_and_commit(now_ns_);
    member.in_step = false;
  }
  watch.count_situations();
}

// Whether blocks are on their way to it or from it.
bool KvSimulation::is_copying(const Member& member) const {
  for (const auto& reader : members_) {
    for (const auto& [source, line] : reader->lines) {
      if ((reader->id == member.id || source == member.id) && line.reading_blocks()) return true;
    }
  }
  return false;
}

// Its memory outlives it for those who have it mapped. Their lines may fail, hang or go on working.
void KvSimulation::crash(std::unique_ptr<Member>& member) {
  const std::unique_ptr<Member> dead = std::exchange(member, start_member());
  tally(*dead);
  for (const auto& [source, line] : dead->lines) {
    reached.destination_crashed += line.reading_blocks();
  }
  for (auto& other : members_) {
    if (!other->connected(dead->id)) continue;
    Line& line = other->lines.at(dead->id);
    reached.source_crashed += line.reading_blocks();
    line.hung = random_.one_in(3);
    if (random_.one_in(2)) line.cut();
  }
  for (Sent& sent : sent_) {
    if (sent.node != dead->id || sent.job.reason) continue;
    if (!outlives_its_connection(sent.job, shape_.config.vocab_size)) continue;
    sent.job.source = draw_source(sent.job, dead->id);
    send(sent, anyone());
  }
}

void KvSimulation::tally(const Member& member) {
  decisions_ = fold(decisions_, member.engine->decisions());
  reached.block_pulled += member.s.load.pulled_blocks;
  reached.pull_missed += member.s.load.missed_pulls;
  reached.pull_abandoned += member.s.load.abandoned_pulls;
  reached.block_rejected += member.figures().rejected_blocks;
  reached.source_dropped += member.figures().failed_connections;
}

}  // namespace hl::test
