// What must hold of the scheduler's state, worked out afresh from its arrays.
#pragma once

#include "scheduler/state.h"

namespace hl::test {

// Between any two calls: each block, seat and page has one owner, and no event ring is overrun.
void check_ownership(const State& s);

// After a plan: the budgets hold, and those whose turn it is advance.
void check_batch(const State& s);

// Once every request has ended.
void check_all_free(const State& s);

}  // namespace hl::test
