// Whose prompt is computed next: the least served tenant's, and of those the one with the best
// priority that is due first. docs/scheduling.md has the rules and the bounds on waiting.
#pragma once

#include "scheduler/state.h"

namespace hl {

// A prompt gives way to shorter ones for this many times as long as the rest of it would take.
constexpr uint64_t kStretch = 16;
constexpr int32_t kBestPriority = -2147483647 - 1;

// Who may have a turn. It narrows within a step, once a request has to wait for a seat or blocks.
enum class Scope : uint32_t { kAll, kSeated, kResident };

struct Turn {
  uint32_t id;        // kNone if it is nobody's
  bool heeds_oldest;  // its priority is that of its tenant's oldest contender
};

HL_FN bool by_priority(const HlSchedulerConfig& config) { return config.priority_patience_ns > 0; }

// In the order of the signed values.
HL_FN uint32_t level_of(int32_t priority) { return uint32_t(priority) ^ 1u << 31; }

HL_FN uint64_t due_ns(const State& s, const Standing& standing) {
  // The caps keep the product within 64 bits.
  const uint64_t picoseconds = lesser(standing.work, uint64_t(1) << 38) *
                               lesser(s.pacer.picoseconds_per_work, uint64_t(1) << 24);
  return standing.arrival_ns + picoseconds / 1000 * kStretch;
}

// For a resident seat: it could have a chunk of its prompt in this step, and has none yet.
HL_FN bool wants_chunk(const State& s, uint32_t seat) {
  const Seats& seats = s.seats;
  return seats.planned_step[seat] != s.status.steps + 1 && seats.uncomputed(seat) > 1 &&
         !seats.awaits(seat) && !s.paused(seat);
}

// The requests that may have a turn. It holds `s.selected`.
class Contenders {
 public:
  template <class Team>
  HL_FN Contenders(Team& team, const State& s, Scope scope) : s_(s) {
    seated_ = select(team, s.seats.by_age, s.seats.count, s.selected, [&](uint32_t seat) {
      return s.seats.resident(seat) ? wants_chunk(s, seat) : scope != Scope::kResident;
    });
    count_ = seated_ + (scope == Scope::kAll ? s.inbox.queue_size : 0);
  }

  // The one that was given its seat first, or kNone.
  HL_FN uint32_t first_seated() const { return seated_ ? id_at(0) : kNone; }

  // The one whose standing has the least rank, or kNone.
  template <class Team, class RankOf>
  HL_FN uint32_t least(Team& team, RankOf rank_of) const {
    if (count_ == 0) return kNone;
    const uint32_t found = team.least(count_, [&](uint32_t i) {
      const Standing& standing = s_.inbox.standings[id_at(i)];
      const bool paused = i >= seated_ && s_.connections[standing.connection].paused;
      return paused ? unranked() : rank_of(standing);
    });
    return found == kNone ? kNone : id_at(found);
  }

 private:
  HL_FN uint32_t id_at(uint32_t i) const {
    return i < seated_ ? s_.seats.entry[s_.selected[i]] : s_.inbox.queue[i - seated_];
  }

  const State& s_;
  uint32_t seated_, count_;
};

// For a tenant's oldest contender, which `best` outranks in priority. Returns whether that has gone
// on for too long, in which case the oldest now has the same priority. The second time it gets the
// best there is, or ever better ones would keep it back for good.
HL_FN bool raise_if_overdue(State& s, uint32_t id, const Standing& best) {
  Standing& oldest = s.inbox.standings[id];
  uint64_t& since_ns = s.accounts.all[oldest.account].passed_over_ns;
  const uint64_t now_ns = s.inbox.clock_ns(s.polled_at_ns);
  if (since_ns < oldest.arrival_ns) since_ns = now_ns;
  if (now_ns - since_ns <= s.config.priority_patience_ns) return false;
  const bool raised_before = oldest.priority < s.inbox.entries[id].request.priority;
  oldest.priority = raised_before ? kBestPriority : best.priority;
  since_ns = 0;
  return true;
}

template <class Team>
HL_FN Turn next_turn(Team& team, State& s, Scope scope) {
  const Contenders contenders(team, s, scope);
  const bool fair = by_priority(s.config);
  if (!fair && contenders.first_seated() != kNone) return {contenders.first_seated(), false};
  const uint32_t oldest = contenders.least(team, [&](const Standing& standing) {
    return Rank{fair ? s.accounts.service(standing.account) : 0, standing.arrival_ns};
  });
  if (!fair || oldest == kNone) return {oldest, false};

  const Standing* const standings = s.inbox.standings;
  const uint32_t account = standings[oldest].account;
  for (;;) {  // twice at most
    const uint32_t best = contenders.least(team, [&](const Standing& standing) {
      if (standing.account != account) return unranked();
      return Rank{level_of(standing.priority), due_ns(s, standing)};
    });
    if (scope != Scope::kAll) return {best, false};  // the tenant's oldest may be out of scope
    if (standings[best].priority == standings[oldest].priority) return {best, true};
    if (!team.decide([&] { return raise_if_overdue(s, oldest, standings[best]); })) {
      return {best, false};
    }
  }
}

// For a seat that has just become resident, or been given a chunk of `tokens`.
HL_FN void charge_turn(State& s, Turn turn, uint32_t seat, uint32_t tokens) {
  Standing& standing = s.inbox.standings[turn.id];
  const uint32_t first =
      greater(s.seats.computed[seat] + tokens, s.seats.awaited_blocks[seat] * HL_BLOCK_TOKENS);
  standing.work = StepPacer::work(s.config, first, s.seats.length[seat] - first);
  Account& account = s.accounts.all[standing.account];
  account.service = s.accounts.service(standing.account) + tokens;
  if (turn.heeds_oldest) account.passed_over_ns = 0;
}

template <class Team>
HL_FN void charge_decodes(Team& team, State& s) {
  team.for_each(s.batch.decodes, [&](uint32_t i) {
    team.add(s.account_of(s.batch.seat[i]).service, s.batch.token_count[i]);
  });
}

}  // namespace hl
