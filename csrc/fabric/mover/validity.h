// Why a stale block cannot be committed. docs/kv-fabric.md has the whole argument.
#pragma once

#include "ring/kv.h"

namespace hl::mover {

// `before` and `after` are a block's sequence, read before and after both its name and its data.
inline bool is_valid(uint64_t before, uint64_t after, HlName name, HlName wanted) {
  bool valid = true;
  valid &= before % 2 == 0;                                     // it was published
  valid &= after == before;                                     // and stayed so
  valid &= name.low == wanted.low && name.high == wanted.high;  // under this name
  return valid;
}

}  // namespace hl::mover
