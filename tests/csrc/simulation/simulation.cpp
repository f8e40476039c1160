#include "simulation/simulation.h"

#include <utility>

#include "scheduler/late_masks.h"

namespace hl::test {
namespace {

constexpr uint32_t kStormySteps = 250, kCrowdedStormySteps = 50;

}  // namespace

Simulation::Simulation(uint64_t seed, std::unique_ptr<Device> device)
    : random_(seed),
      crowded_(seed >= kFirstCrowdedSeed),
      engine_(crowded_ ? draw_crowded_config(random_) : draw_config(random_), std::move(device)),
      most_open_jobs_(2 * greater(engine_.config.seats, 8u)),
      arrival_odds_(random_.among({1, 3, 10})),
      fault_odds_(random_.among({3, 10, 100})) {}

uint64_t Simulation::run() {
  const uint32_t stormy_steps = crowded_ ? kCrowdedStormySteps : kStormySteps;
  const uint32_t drain_at = random_.below(8 * stormy_steps);
  for (uint32_t i = 0; i < stormy_steps; i++) {
    if (i == drain_at) engine_.drain();
    step();
  }
  stormy_ = false;
  // Far more than the open jobs need, even one after the other and one token in each step.
  const uint32_t most_steps = 1000 + 4 * most_open_jobs_ * engine_.config.max_length;
  for (uint32_t i = 0; !all_ended(); i++) {
    CHECK(i < most_steps);
    step();
  }
  step();  // in which a second final event would arrive
  check_all_free(engine_.state());
  return engine_.decisions();
}

void Simulation::step() {
  const State& s = engine_.state();
  let_others_act();
  poll();
  const bool has_work = std::exchange(planned_ahead_, false) || engine_.plan(now_ns_);
  most_decodes_ = greater(most_decodes_, s.batch.decodes);
  for (uint32_t age = 0; age < s.seats.count; age++) {
    const uint32_t seat = s.seats.by_age[age];
    reached.preempted += !s.seats.resident(seat) && s.seats.cached_tokens[seat] != kNone;
  }
  now_ns_ += random_.between(100, 1000) * 1000;
  if (strikes(100)) {
    now_ns_ += 10 * engine_.config.heartbeat_timeout_ns;
    reached.device_stalled++;
  }
  if (!has_work) return;
  while (random_.one_in(3)) {
    let_others_act();
    poll();
  }
  for (uint32_t i = 0; i < s.batch.sequences; i++) {
    reached.ended_in_flight += s.seats.ending[s.batch.seat[i]] != 0;
  }
  if (random_.one_in(2)) return engine_.run_and_commit(now_ns_);
  planned_ahead_ = engine_.run_and_plan(now_ns_);
}

void Simulation::poll() {
  engine_.poll(now_ns_);
  const Seats& seats = engine_.state().seats;
  for (uint32_t age = 0; age < seats.count; age++)
    CHECK(!late_mask_has_come(seats, seats.by_age[age]));
  for (Peer& peer : peers_) {
    Link& link = peer.frontend.link;
    link.endpoint.device_polled();
    const Connection& connection = engine_.state().connections[link.lease.slot];
    reached.device_retried += connection.unreadable;
    reached.command_ring_wrapped += connection.command_tail > connection.commands.bytes;
    reached.event_ring_wrapped += connection.event_tail > connection.events.bytes;
  }
}

void Simulation::let_others_act() {
  connect();
  hand_out_jobs();
  peers_.remove_if([&](Peer& peer) { return !act(peer); });
  rogues_.remove_if([&](Link& rogue) { return !act(rogue); });
}

void Simulation::connect() {
  if (!peers_.empty() && !strikes(10)) return;
  const std::optional<Lease> lease = engine_.lease();
  if (!lease) return;
  if (strikes(4)) {
    rogues_.emplace_back(engine_, *lease);
  } else {
    const uint32_t largest = largest_part(engine_.config.slot);
    peers_.emplace_back(engine_, *lease, random_.among({7, largest, largest}));
  }
}

void Simulation::hand_out_jobs() {
  size_t open = unassigned_.size();
  for (const Peer& peer : peers_) open += peer.frontend.jobs().size();
  const size_t room = most_open_jobs_ - lesser<size_t>(open, most_open_jobs_);
  const size_t arrivals = strikes(arrival_odds_) ? (crowded_ ? room : lesser<size_t>(room, 1)) : 0;
  for (size_t i = 0; i < arrivals; i++) {
    const size_t recent = lesser<size_t>(jobs_.size(), 10);
    const Job* earlier = recent ? &jobs_[jobs_.size() - 1 - random_.below(recent)] : nullptr;
    jobs_.push_back(draw_job(random_, engine_.config, earlier));
    unassigned_.push_back(&jobs_.back());
  }
  for (; !unassigned_.empty() && !peers_.empty(); unassigned_.pop_front()) {
    std::next(peers_.begin(), random_.below(peers_.size()))->frontend.submit(*unassigned_.front());
  }
}

void Simulation::inject_faults(Peer& peer) {
  FaultyEndpoint& endpoint = peer.frontend.link.endpoint;
  if (strikes(fault_odds_)) endpoint.garble_next_read();
  if (strikes(fault_odds_)) {
    const uint32_t target = random_.between(FaultyEndpoint::kCommandHead, FaultyEndpoint::kRecord);
    endpoint.tear(FaultyEndpoint::Target(target), random_.between(1, 3));
  }
  if (strikes(30 * fault_odds_)) endpoint.tear(FaultyEndpoint::kRecord, FaultyEndpoint::kForever);
  if (strikes(fault_odds_)) endpoint.slow_down_next_mask();
  if (strikes(15)) peer.late_turns = random_.below(random_.among({3, 3, 60}));
  if (strikes(40)) peer.deaf_turns = random_.below(40);
  if (strikes(50 * fault_odds_)) {
    peer.silent_turns = random_.below(300);
    peer.was_silent = true;
  }
}

// Returns whether the peer stays connected.
bool Simulation::act(Peer& peer) {
  Frontend& frontend = peer.frontend;
  Link& link = frontend.link;
  if (peer.silent_turns > 0) {
    peer.silent_turns--;
    return true;
  }
  link.beat();
  inject_faults(peer);
  if (peer.deaf_turns > 0) {
    peer.deaf_turns--;
  } else {
    frontend.receive();
  }
  if (link.closed()) {  // never for another's fault, and never for one that healed
    CHECK((link.state == HL_SLOT_SILENT && peer.was_silent) ||
          (link.state == HL_SLOT_CORRUPT && link.endpoint.torn_for_good()));
    (link.state == HL_SLOT_SILENT ? reached.closed_silent : reached.closed_corrupt)++;
  }
  if (link.closed() || strikes(50 * fault_odds_)) {
    reached.revoked += !link.closed() && !frontend.jobs().empty();
    take_back_jobs(peer);
    return false;
  }
  if (strikes(fault_odds_)) frontend.write_stale_masks(random_);
  frontend.withholds_masks = peer.late_turns > 0;
  peer.late_turns -= frontend.withholds_masks;
  frontend.send();
  for (Job* job : frontend.jobs()) {
    if (strikes(150)) frontend.cancel(*job);
  }
  return true;
}

bool Simulation::act(Link& rogue) {
  rogue.beat();
  if (strikes(3)) {
    for (const Record& record : draw_nonsense(random_, engine_.config)) rogue.stage(record);
    rogue.flush();
  }
  if (random_.one_in(4)) reached.nonsense_answered += rogue.receive().bytes > 0;
  if (rogue.closed()) CHECK_EQ(rogue.state, HL_SLOT_MISUSED);
  reached.closed_misused += rogue.closed();
  return stormy_ && !rogue.closed();
}

// They go on from another connection, as after a failover.
void Simulation::take_back_jobs(const Peer& peer) {
  for (Job* job : peer.frontend.jobs()) {
    if (outlives_its_connection(*job, engine_.config.vocab_size)) unassigned_.push_back(job);
  }
}

bool Simulation::all_ended() const {
  return rogues_.empty() &&
         std::all_of(jobs_.begin(), jobs_.end(), [](const Job& job) { return job.reason != 0; });
}

}  // namespace hl::test
