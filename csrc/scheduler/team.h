// The scheduler is written against a team, all of whose members run the same code.
//
//   for_each(n, body)    body(i) for each i below n, in any order
//   scan(n, value, use)  use(i, sum of the values before i, value(i)) for each i; returns the sum
//   once(body)           one member runs body()
//   decide(body)         one member runs body(), and all get its result
//
// Each starts and ends with a barrier. State is written only inside them, so between them every
// member reads the same values and takes the same branches. They do not nest.
#pragma once

#include "ring/portable.h"

namespace hl {

// The CPU device's team of one.
struct SerialTeam {
  template <class Body>
  HL_FN void for_each(uint32_t count, Body body) {
    for (uint32_t i = 0; i < count; i++) body(i);
  }

  template <class Value, class Use>
  HL_FN uint32_t scan(uint32_t count, Value value, Use use) {
    uint32_t total = 0;
    for (uint32_t i = 0; i < count; i++) {
      const uint32_t mine = value(i);
      use(i, total, mine);
      total += mine;
    }
    return total;
  }

  template <class Body>
  HL_FN void once(Body body) {
    body();
  }

  template <class Body>
  HL_FN uint32_t decide(Body body) {
    return body();
  }
};

template <class Team, class Value>
HL_FN uint32_t sum(Team& team, uint32_t count, Value value) {
  return team.scan(count, value, [](uint32_t, uint32_t, uint32_t) {});
}

// Copies the items that pass `keep` to `kept`, in order, and returns how many.
template <class Team, class Keep>
HL_FN uint32_t select(Team& team, const uint32_t* items, uint32_t count, uint32_t* kept,
                      Keep keep) {
  return team.scan(
      count, [&](uint32_t i) { return uint32_t(keep(items[i])); },
      [&](uint32_t i, uint32_t rank, uint32_t chosen) {
        if (chosen) kept[rank] = items[i];
      });
}

}  // namespace hl
