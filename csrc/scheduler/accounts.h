// The service that each tenant has had, by which tenants take turns.
#pragma once

#include "scheduler/arena.h"
#include "scheduler/config.h"
#include "scheduler/team.h"

namespace hl {

struct Account {
  uint32_t id;              // as requests name it
  uint32_t requests;        // that wait or have a seat
  uint64_t service;         // tokens that steps have computed for it
  uint64_t held;            // scratch: its seats or its blocks
  uint64_t passed_over_ns;  // since when priorities have kept its oldest request back; else 0
};

struct Accounts {
  Account* all;
  uint32_t count, capacity;
  // The least service of any tenant that waits. One that has had less counts as having had this
  // much, so idling earns nothing.
  uint64_t floor;

  HL_FN void carve(Arena& arena, const HlSchedulerConfig& config) {
    capacity = config.connections * config.slot.request_credits;
    arena.carve(all, capacity);
  }

  HL_FN uint64_t service(uint32_t account) const { return greater(all[account].service, floor); }

  // Where an id's account is, or is to be. A tenant that has left keeps its lead over the floor for
  // as long as there is room, or it could shed that by sending one request at a time.
  template <class Team>
  HL_FN uint32_t place_for(Team& team, uint32_t id) const {
    return team.least(lesser(count + 1, capacity), [&](uint32_t i) -> Rank {
      if (i == count) return {1, 1};
      if (all[i].id == id) return {0, 0};
      return all[i].requests > 0 ? unranked() : Rank{1, 2 * (service(i) - floor)};
    });
  }

  HL_FN void add_request(uint32_t place, uint32_t id) {
    if (place == count || all[place].id != id) all[place] = {id, 0, 0, 0, 0};
    count = greater(count, place + 1);
    all[place].requests++;
  }

  // What a tenant takes while nobody waits is not held against it.
  template <class Team>
  HL_FN void forgive(Team& team) {
    const uint32_t most = team.least(count, [&](uint32_t i) { return Rank{0, ~service(i)}; });
    if (most != kNone) team.once([&] { floor = service(most); });
  }
};

}  // namespace hl
