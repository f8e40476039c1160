// Counts what one call of the scheduler did to its pulls, from the state before and after.
#pragma once

#include <vector>

#include "scheduler/pulling.h"
#include "simulation/situations.h"

namespace hl::test {

class PullWatch {
 public:
  explicit PullWatch(const State& s) : s_(s) {
    for (uint32_t age = 0; age < s.seats.count; age++) {
      const uint32_t seat = s.seats.by_age[age];
      if (!s.seats.resident(seat) || !s.seats.awaits(seat)) continue;
      const uint32_t next = s.seats.published_blocks[seat];
      awaiting_.push_back({seat, s.seats.handle[seat].generation, next, s.seats.blocks[seat][next],
                           s.seats.awaited_blocks[seat], s.seats.pull[seat] != kNone});
    }
  }

  void count_situations() const {
    const Seats& seats = s_.seats;
    reached.mover_stalled += s_.pulls.mover_stalled;
    reached.several_pulls += s_.pulls.busy > 1;
    reached.ran_beside_pull += s_.batch.tokens > 0 && s_.pulls.reserved_blocks > 0;
    for (const Awaiting& was : awaiting_) {
      const uint32_t seat = was.seat;
      if (seats.handle[seat].generation != was.generation) continue;
      if (!seats.resident(seat)) {
        reached.cancelled_in_pull += was.pulled && seats.ending[seat] == HL_END_CANCELLED;
        reached.preempted_in_pull += was.pulled && seats.ending[seat] == 0;
        continue;
      }
      const bool gained = seats.published_blocks[seat] > was.next;
      const bool twin = gained && seats.blocks[seat][was.next] != was.next_block;
      (was.pulled ? reached.pulled_a_twin : reached.took_anothers_block) += twin;
      reached.followed_to_the_end += was.pulled && seats.published_blocks[seat] == was.awaited &&
                                     seats.source[seat].blocks >= HL_KV_FOLLOWS;
      reached.gave_up_unserved += !was.pulled && !gained && !seats.awaits(seat);
      if (seats.unserved(seat)) {
        (on_its_way(s_, seat) ? reached.waited_for_anothers_pull : reached.waited_for_room)++;
      } else if (gained && seats.pull[seat] != kNone) {
        const Pull& pull = s_.pulls.all[seats.pull[seat]];
        (pull.landed ? reached.landed_in_part : reached.next_instalment)++;
      }
    }
  }

 private:
  struct Awaiting {
    uint32_t seat, generation, next, next_block, awaited;
    bool pulled;
  };

  const State& s_;
  std::vector<Awaiting> awaiting_;
};

}  // namespace hl::test
