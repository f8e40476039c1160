// The virtual clock. Of two actors that are due together, the one that was woken first goes first.
#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <tuple>
#include <vector>

namespace hl::simulator {

class Actor {
 public:
  virtual ~Actor() = default;
  virtual void act() = 0;

 private:
  friend class Clock;
  static constexpr uint64_t kNever = ~uint64_t(0);
  uint64_t due_ns_ = kNever, ticket_ = 0;
};

class Clock {
 public:
  uint64_t now_ns() const { return now_ns_; }

  // An actor has one appointment, the earliest that it asks for.
  void wake(Actor& actor, uint64_t at_ns) {
    if (at_ns >= actor.due_ns_) return;
    actor.due_ns_ = at_ns;
    actor.ticket_ = ++tickets_;
    appointments_.emplace(at_ns, tickets_, &actor);
  }

  // Lets the next actor act. If none is due before `until_ns`, it moves there and returns false.
  bool tick(uint64_t until_ns) {
    while (!appointments_.empty() && std::get<0>(appointments_.top()) < until_ns) {
      const auto [at_ns, ticket, actor] = appointments_.top();
      appointments_.pop();
      if (ticket != actor->ticket_) continue;
      now_ns_ = at_ns;
      actor->due_ns_ = Actor::kNever;
      actor->act();
      return true;
    }
    now_ns_ = std::max(now_ns_, until_ns);
    return false;
  }

 private:
  using Appointment = std::tuple<uint64_t, uint64_t, Actor*>;

  std::priority_queue<Appointment, std::vector<Appointment>, std::greater<>> appointments_;
  uint64_t now_ns_ = 0, tickets_ = 0;
};

}  // namespace hl::simulator
