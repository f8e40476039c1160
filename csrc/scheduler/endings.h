// How requests end. Every way leads through `finish`, which writes the one final event.
#pragma once

#include "scheduler/state.h"

namespace hl {

HL_FN void finish(State& s, uint32_t connection, HlHandle handle, uint32_t reason,
                  uint32_t cached_tokens) {
  s.inbox.entries[s.inbox.id_of(connection, handle.index)].stage = Stage::kFree;
  s.connections[connection].append_final(handle, reason, cached_tokens);
  s.connections[connection].live_requests--;
  s.status.finished_requests++;
}

// Safe while a step runs: a seated request is only marked, because the model may be using it.
HL_FN void end_request(State& s, uint32_t id, uint32_t reason) {
  const Entry& entry = s.inbox.entries[id];
  if (entry.stage == Stage::kSeated) {
    if (!s.seats.ending[entry.seat]) s.seats.ending[entry.seat] = reason;
  } else if (entry.stage != Stage::kFree) {
    if (entry.stage == Stage::kWaiting) s.accounts.all[s.inbox.standings[id].account].requests--;
    s.inbox.leave(id, Stage::kFree);
    finish(s, s.inbox.connection_of(id), entry.request.handle, reason, 0);
  }
}

HL_FN void close_connection(State& s, uint32_t connection, uint32_t state) {
  s.connections[connection].state = state;
  for (uint32_t index = 0; index < s.config.slot.request_credits; index++) {
    end_request(s, s.inbox.id_of(connection, index), HL_END_CANCELLED);
  }
}

HL_FN void withdraw_pull(State& s, uint32_t seat) {
  if (s.seats.pull[seat] != kNone) s.pulls.withdraw(s.seats.pull[seat]);
  s.seats.pull[seat] = kNone;
}

// Last block first, so that a prefix's tail is evicted before its head.
HL_FN void release_blocks(State& s, uint32_t seat) {
  withdraw_pull(s, seat);
  for (uint32_t& count = s.seats.block_count[seat]; count > 0; count--) {
    s.pool.release(s.seats.blocks[seat][count - 1]);
  }
}

// Gives up the seats that are marked as ending. Not while a step runs.
template <class Team>
HL_FN void retire(Team& team, State& s) {
  Seats& seats = s.seats;
  const uint32_t ended = select(team, seats.by_age, seats.count, s.selected,
                                [&](uint32_t seat) { return seats.ending[seat] != 0; });
  if (ended == 0) return;
  team.once([&] {
    for (uint32_t i = 0; i < ended; i++) {
      const uint32_t seat = s.selected[i], cached = seats.cached_tokens[seat];
      release_blocks(s, seat);
      s.account_of(seat).requests--;
      seats.masked_count -= seats.mask[seat] != nullptr;
      finish(s, seats.connection[seat], seats.handle[seat], seats.ending[seat],
             cached == kNone ? 0 : cached);
      seats.vacant[s.config.seats - seats.count + i] = seat;
    }
  });
  const uint32_t staying = select(team, seats.by_age, seats.count, s.selected,
                                  [&](uint32_t seat) { return seats.ending[seat] == 0; });
  team.once([&] {
    uint32_t* const spare = seats.by_age;
    seats.by_age = s.selected;
    seats.count = staying;
    s.selected = spare;
  });
}

}  // namespace hl
