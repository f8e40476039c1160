// A seat whose mask the sampler missed is in no batch until the mask's tag is there.
#pragma once

#include "scheduler/state.h"

namespace hl {

HL_FN bool late_mask_has_come(const Seats& seats, uint32_t seat) {
  return seats.mask_is_late[seat] && seats.has_mask(seat, seats.length[seat]);
}

// Safe while a step runs.
template <class Team>
HL_FN void watch_late_masks(Team& team, State& s, uint64_t elapsed_ns) {
  Seats& seats = s.seats;
  if (seats.masked_count == 0) return;
  team.for_each(seats.count, [&](uint32_t i) {
    const uint32_t seat = seats.by_age[i];
    if (late_mask_has_come(seats, seat)) seats.stop_awaiting_mask(seat);
    if (!seats.mask_is_late[seat]) return;
    seats.mask_late_ns[seat] += counted_against(s.config.mask_patience_ns, elapsed_ns);
  });
}

}  // namespace hl
