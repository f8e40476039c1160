// Who has to give up a seat or blocks. The oldest resident request never does.
#pragma once

#include "scheduler/endings.h"
#include "scheduler/policy.h"

namespace hl {

enum class Resource : uint32_t { kSeats, kBlocks };

// Its frontend, which holds all its tokens, sends it again.
template <class Team>
HL_FN void hand_back(Team& team, State& s, uint32_t seat) {
  team.once([&] {
    s.seats.ending[seat] = HL_END_RETURNED;
    s.status.preemptions++;
  });
  retire(team, s);
}

template <class Team>
HL_FN void take_blocks(Team& team, State& s, uint32_t seat) {
  team.once([&] {
    release_blocks(s, seat);
    s.status.preemptions++;
  });
}

template <class Team, class Matches>
HL_FN uint32_t youngest(Team& team, const State& s, Matches matches) {
  const uint32_t count = select(team, s.seats.by_age, s.seats.count, s.selected, matches);
  return count ? s.selected[count - 1] : kNone;
}

// Of the resident seats that are not paused.
template <class Team>
HL_FN uint32_t eldest(Team& team, const State& s) {
  const auto runs = [&](uint32_t seat) { return s.seats.resident(seat) && !s.paused(seat); };
  if (s.seats.count > 0 && runs(s.seats.by_age[0])) return s.seats.by_age[0];
  return select(team, s.seats.by_age, s.seats.count, s.selected, runs) ? s.selected[0] : kNone;
}

// A paused request keeps nothing that another needs.
template <class Team>
HL_FN bool hand_back_one_paused(Team& team, State& s) {
  const uint32_t victim = youngest(team, s, [&](uint32_t seat) { return s.paused(seat); });
  if (victim != kNone) hand_back(team, s, victim);
  return victim != kNone;
}

HL_FN uint32_t amount_held(const Seats& seats, uint32_t seat, Resource resource) {
  return resource == Resource::kSeats ? 1 : seats.block_count[seat];
}

// Of the seats that `may_lose`: one of the tenant that holds most, with the worst priority, and
// the youngest of those. `may_lose` can read each account's `held`.
template <class Team, class MayLose>
HL_FN uint32_t choose_victim(Team& team, State& s, Resource resource, MayLose may_lose) {
  const Seats& seats = s.seats;
  team.for_each(s.accounts.count, [&](uint32_t i) { s.accounts.all[i].held = 0; });
  team.for_each(seats.count, [&](uint32_t age) {
    const uint32_t seat = seats.by_age[age];
    team.add(s.account_of(seat).held, amount_held(seats, seat, resource));
  });
  const uint32_t spared = eldest(team, s);
  const uint32_t found = team.least(seats.count, [&](uint32_t age) {
    const uint32_t seat = seats.by_age[age];
    if (age == 0 || seat == spared || amount_held(seats, seat, resource) == 0 || !may_lose(seat)) {
      return unranked();
    }
    const uint64_t level = level_of(s.standing_of(seat).priority);
    return Rank{~s.account_of(seat).held, ~(level << 32 | age)};
  });
  return found == kNone ? kNone : seats.by_age[found];
}

// For a running request that needs more blocks than there are.
template <class Team>
HL_FN void preempt_one(Team& team, State& s) {
  if (hand_back_one_paused(team, s)) return;
  const uint32_t victim =
      by_priority(s.config)
          ? choose_victim(team, s, Resource::kBlocks, [](uint32_t) { return true; })
          : youngest(team, s, [&](uint32_t seat) { return s.seats.resident(seat); });
  take_blocks(team, s, victim);
}

// Priority counts within a tenant alone. Another tenant gives way if it holds twice as much, and
// would still hold no less afterwards, so that it cannot take the same back.
HL_FN bool gives_way(const State& s, uint32_t seat, const Standing& claimant, Resource resource,
                     uint32_t need) {
  const Standing& standing = s.standing_of(seat);
  if (standing.account == claimant.account) return standing.priority > claimant.priority;
  const uint64_t theirs = s.account_of(seat).held, ours = s.accounts.all[claimant.account].held;
  return theirs >= 2 * ours && theirs - amount_held(s.seats, seat, resource) >= ours + need;
}

// Frees a seat or blocks for the request whose turn it is, if others hold them that give way to it.
template <class Team>
HL_FN void make_room(Team& team, State& s, uint32_t id) {
  const Seats& seats = s.seats;
  const uint32_t own_seat = s.inbox.entries[id].seat;
  const Resource resource = own_seat == kNone ? Resource::kSeats : Resource::kBlocks;
  const uint32_t need = own_seat == kNone ? 1 : seats.wanted_blocks[own_seat];
  const auto lacks_room = [&] {
    // A draining engine would refuse the request that it had handed back.
    if (own_seat == kNone) return seats.count == s.config.seats && s.command == HL_RUN;
    return need > 0 && need + count_resident(team, s) > s.pool.available();
  };
  if (!lacks_room() || youngest(team, s, [&](uint32_t seat) { return s.paused(seat); }) != kNone) {
    return;  // admission hands paused requests back
  }
  do {
    const uint32_t victim = choose_victim(team, s, resource, [&](uint32_t seat) {
      return gives_way(s, seat, s.inbox.standings[id], resource, need);
    });
    if (victim == kNone) return;
    if (own_seat == kNone) return hand_back(team, s, victim);
    take_blocks(team, s, victim);
  } while (lacks_room());
}

// Once in each step, before any request is in its batch. Returns the step's first turn. That is not
// chosen again, or a request that has just given way might take the room back.
template <class Team>
HL_FN Turn review_shares(Team& team, State& s) {
  const Turn turn = next_turn(team, s, Scope::kAll);
  if (!by_priority(s.config)) return turn;
  if (turn.id == kNone) {
    s.accounts.forgive(team);
  } else {
    team.once([&] { s.accounts.floor = s.accounts.service(s.inbox.standings[turn.id].account); });
    make_room(team, s, turn.id);
  }
  return turn;
}

}  // namespace hl
