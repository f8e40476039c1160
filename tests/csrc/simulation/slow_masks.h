// Lets the WRITEs of masks land a few bytes at a time, in their order, while the device goes on.
#pragma once

#include <deque>

#include "fabric/ordered_copy.h"
#include "simulation/random.h"
#include "simulation/situations.h"

namespace hl::test {

class SlowMasks {
 public:
  bool busy() const { return !words_.empty(); }

  // A tag lands whole, and bits in any order.
  void add(uint8_t* to, const uint8_t* from, uint64_t bytes, Random& random) {
    const uint32_t unit = bytes == kWordBytes ? kWordBytes : sizeof(uint32_t);
    const bool backwards = random.one_in(2);
    for (uint64_t done = 0; done < bytes; done += unit) {
      const uint64_t at = backwards ? bytes - unit - done : done;
      Word& word = words_.emplace_back(Word{to + at, 0, unit});
      memcpy(&word.value, from + at, unit);
    }
  }

  void land_some(Random& random) {
    if (!busy()) return;
    for (size_t count = random.below(words_.size() + 1); count > 0; count--, words_.pop_front()) {
      memcpy(words_.front().to, &words_.front().value, words_.front().bytes);
    }
    reached.mask_torn += busy();
  }

 private:
  struct Word {
    uint8_t* to;
    uint64_t value;
    uint32_t bytes;
  };

  std::deque<Word> words_;
};

}  // namespace hl::test
