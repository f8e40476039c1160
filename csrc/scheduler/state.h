// All that the scheduler knows. It lies in memory that every member of the team can reach.
#pragma once

#include "scheduler/accounts.h"
#include "scheduler/batch.h"
#include "scheduler/block_pool.h"
#include "scheduler/connection.h"
#include "scheduler/inbox.h"
#include "scheduler/pulls.h"
#include "scheduler/seats.h"
#include "scheduler/step_pacer.h"
#include "scheduler/team.h"

namespace hl {

struct State {
  HlSchedulerConfig config;
  HlControl* control;
  HlStatusRegion* status_region;
  HlDirectoryHead* directory_head;  // may be null

  Connection* connections;
  Inbox inbox;
  Accounts accounts;
  Seats seats;
  BlockPool pool;
  Pulls pulls;
  Batch batch;
  StepPacer pacer;
  HlStatus status;
  HlLoad load;

  uint64_t command;  // the host's, as last read
  uint64_t polled_at_ns;
  uint64_t* record;    // the private copy of the command being handled
  uint32_t* selected;  // scratch, with room for every seat
  Stripe* stripes;     // scratch

  HL_FN void carve(Arena& arena) {
    arena.carve(connections, config.connections);
    arena.carve(record, kMaxRecordWords);
    arena.carve(selected, config.seats);
    arena.carve(stripes, config.speculates ? Stripe::kMostInAStep : 0);
    batch.carve(arena, config);
    pool.carve(arena, config.blocks);
    pulls.carve(arena);
    seats.carve(arena, config);
    inbox.carve(arena, config);
    accounts.carve(arena, config);
  }

  HL_FN Standing& standing_of(uint32_t seat) const { return inbox.standings[seats.entry[seat]]; }

  HL_FN Account& account_of(uint32_t seat) const { return accounts.all[standing_of(seat).account]; }

  // Its frontend has fallen behind, with the events or with a mask.
  HL_FN bool paused(uint32_t seat) const {
    return connections[seats.connection[seat]].paused ||
           (seats.masked_count > 0 && seats.mask_late_ns[seat] > config.mask_patience_ns);
  }
};

template <class Team>
HL_FN uint32_t count_resident(Team& team, const State& s) {
  return sum(team, s.seats.count,
             [&](uint32_t age) { return uint32_t(s.seats.resident(s.seats.by_age[age])); });
}

HL_FN uint64_t step_event_bytes(const HlSchedulerConfig& config) {
  return uint64_t(config.logit_budget) * kMaxTokenEventBytes;
}

// What an event ring keeps free: a final event for each handle, and one step's token events.
HL_FN uint64_t event_reserve(const HlSchedulerConfig& config) {
  return config.slot.request_credits * sizeof(HlFinal) + step_event_bytes(config);
}

}  // namespace hl
