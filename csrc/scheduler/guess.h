// Where a request's text seems to repeat itself, and how often such guesses have held for it.
#pragma once

#include "ring/portable.h"

namespace hl {

// Each new token is compared with the guess, drafted or not. So the rates are learnt at no cost,
// and a request that has stopped drafting starts again when its text repeats.
struct Guess {
  static constexpr uint32_t kLongestMatch = 16;
  static constexpr uint32_t kCertain = 256, kBestRate = 243;

  uint32_t source = 0;   // the position of the token that is expected next
  uint32_t matched = 0;  // how many tokens before it equal the last ones; 0: there is no guess
  // A byte for each class of match, shortest lowest: how often the next token matched too.
  uint64_t rates = 0xe6cdb39066401a;

  HL_FN uint32_t rate(uint32_t match) const { return uint32_t(rates >> shift(match)) & 0xff; }

  // `tokens` has gained `token`.
  HL_FN void follow(const uint32_t* tokens, uint32_t token) {
    if (matched == 0) return;
    const bool held = tokens[source++] == token;
    const uint32_t old = rate(matched);
    const uint32_t learnt =
        held ? lesser(old + (kCertain - old) / kMemory, kBestRate) : old - ceil_div(old, kMemory);
    rates ^= uint64_t(old ^ learnt) << shift(matched);
    matched = held ? lesser(matched + 1, kLongestMatch) : 0;
  }

 private:
  static constexpr uint32_t kMemory = 8;  // about how many guesses a rate remembers

  // The classes are 1, 2, 3, 4, 5 to 7, 8 to 15, and more.
  HL_FN static uint32_t shift(uint32_t match) {
    return 8 * (match <= 4 ? match - 1 : match < 8 ? 4 : match < kLongestMatch ? 5 : 6);
  }
};

// A stretch of one seat's tokens to search for a guess.
struct Stripe {
  static constexpr uint32_t kTokens = 64, kMostInAStep = 1024;

  uint32_t seat;
  uint32_t source;  // its end, until a match is found
  uint32_t matched;
};

}  // namespace hl
