// A first-in, first-out list of indexes, from which any one can be taken out.
#pragma once

#include "scheduler/arena.h"

namespace hl {

struct Links {
  uint32_t previous, next;
};

// The links lie in an array of the owner's, which several lists may share.
struct LinkedList {
  uint32_t first = kNone, last = kNone, size = 0;

  HL_FN void append(Links* links, uint32_t item) {
    links[item] = {last, kNone};
    (last == kNone ? first : links[last].next) = item;
    last = item;
    size++;
  }

  HL_FN void remove(Links* links, uint32_t item) {
    const Links around = links[item];
    (around.previous == kNone ? first : links[around.previous].next) = around.next;
    (around.next == kNone ? last : links[around.next].previous) = around.previous;
    size--;
  }
};

}  // namespace hl
