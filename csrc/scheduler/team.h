// The scheduler is written against a team, all of whose members run the same code.
//
//   for_each(n, body)    body(i) for each i below n, in any order
//   scan(n, value, use)  use(i, sum of the values before i, value(i)) for each i; returns the sum
//   least(n, rank)       the first i whose rank(i) is least, or kNone if all are unranked
//   once(body)           one member runs body()
//   decide(body)         one member runs body(), and all get its result
//
// Each starts and ends with a barrier. State is written only inside them, so between them every
// member reads the same values and takes the same branches. They do not nest. Inside `for_each`,
// several members may `add` to one word.
#pragma once

#include "scheduler/arena.h"

namespace hl {

struct Rank {
  uint64_t major, minor;

  HL_FN bool operator<(const Rank& other) const {
    return major != other.major ? major < other.major : minor < other.minor;
  }
};

HL_FN Rank unranked() { return {~uint64_t(0), ~uint64_t(0)}; }

// The best of some items.
struct Leader {
  Rank rank;
  uint32_t index;

  HL_FN static Leader none() { return {unranked(), kNone}; }

  // In rising order of `item`.
  HL_FN void meet(Rank its_rank, uint32_t item) {
    if (its_rank < rank) *this = {its_rank, item};
  }

  HL_FN void merge(const Leader& other) {
    if (other.rank < rank || (!(rank < other.rank) && other.index < index)) *this = other;
  }
};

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

  template <class RankOf>
  HL_FN uint32_t least(uint32_t count, RankOf rank_of) {
    Leader leader = Leader::none();
    for (uint32_t i = 0; i < count; i++) leader.meet(rank_of(i), i);
    return leader.index;
  }

  HL_FN void add(uint64_t& word, uint64_t amount) { word += amount; }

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
