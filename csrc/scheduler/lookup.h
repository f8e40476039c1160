// Finds the longest earlier match of the last tokens of each decode that has no guess.
//
// A context is cut into short stripes, which the team searches side by side. A step searches a
// bounded number of them, and the decodes take turns to go first.
#pragma once

#include "scheduler/state.h"

namespace hl {

// Of the tokens that could follow a match, from the last one back.
HL_FN uint32_t stripe_count(uint32_t length) {
  return lesser(ceil_div(length - 1, Stripe::kTokens), Stripe::kMostInAStep);
}

// Among equals the latest match wins.
HL_FN void search(const Seats& seats, Stripe& stripe) {
  const uint32_t* const tokens = seats.tokens[stripe.seat];
  const uint32_t length = seats.length[stripe.seat], last = tokens[length - 1];
  const uint32_t end = stripe.source, first = end - lesser(end, Stripe::kTokens);
  // With no branch, the loads overlap on a GPU and are vectors on a CPU.
  uint32_t candidates = 0;
  for (uint32_t at = first; at < end; at++) candidates += tokens[at] == last;

  uint32_t best = 0;
  for (uint32_t source = end; candidates > 0 && best < Guess::kLongestMatch; source--) {
    if (tokens[source - 1] != last) continue;
    candidates--;
    const uint32_t most = lesser(source, Guess::kLongestMatch);
    uint32_t matched = 1;
    while (matched < most && tokens[source - 1 - matched] == tokens[length - 1 - matched]) {
      matched++;
    }
    if (matched <= best) continue;
    best = matched;
    stripe.source = source;
  }
  stripe.matched = best;
}

// For the first `decodes` sequences of the batch, in so far as `wanted(seat)`.
template <class Team, class Wanted>
HL_FN void look_up_guesses(Team& team, State& s, uint32_t decodes, Wanted wanted) {
  Seats& seats = s.seats;
  Stripe* const stripes = s.stripes;
  const uint32_t turn = uint32_t(s.status.steps) % decodes;
  const auto seat_at = [&](uint32_t i) { return s.batch.seat[(turn + i) % decodes]; };
  const uint32_t asked = team.scan(
      decodes,
      [&](uint32_t i) {
        const uint32_t seat = seat_at(i);
        const bool searches = seats.guess[seat].matched == 0 && wanted(seat);
        return searches ? stripe_count(seats.length[seat]) : 0;
      },
      [&](uint32_t i, uint32_t first, uint32_t count) {
        const uint32_t seat = seat_at(i), last = seats.length[seat] - 1;
        for (uint32_t at = first; at < lesser(first + count, Stripe::kMostInAStep); at++) {
          stripes[at] = {seat, last - (at - first) * Stripe::kTokens, 0};
        }
      });
  const uint32_t count = lesser(asked, Stripe::kMostInAStep);
  if (count == 0) return;
  team.for_each(count, [&](uint32_t at) { search(seats, stripes[at]); });
  team.for_each(count, [&](uint32_t first) {
    Stripe best = stripes[first];
    if (first > 0 && stripes[first - 1].seat == best.seat) return;
    const uint32_t end = lesser(first + stripe_count(seats.length[best.seat]), count);
    for (uint32_t at = first + 1; at < end; at++) {
      if (stripes[at].matched > best.matched) best = stripes[at];
    }
    seats.guess[best.seat].source = best.source;
    seats.guess[best.seat].matched = best.matched;
  });
}

}  // namespace hl
