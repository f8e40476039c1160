// What must hold of the queue and the accounts, from which the policy picks.
#pragma once

#include <vector>

#include "check.h"
#include "scheduler/state.h"
#include "simulation/situations.h"

namespace hl::test {

inline void check_standings(const State& s) {
  const Inbox& inbox = s.inbox;
  std::vector<uint32_t> requests(s.accounts.count);
  uint32_t waiting = 0;
  for (uint32_t id = 0; id < s.accounts.capacity; id++) {
    const Entry& entry = inbox.entries[id];
    if (entry.stage != Stage::kWaiting && entry.stage != Stage::kSeated) continue;
    const Standing& standing = inbox.standings[id];
    requests.at(standing.account)++;
    CHECK_EQ(s.accounts.all[standing.account].id, entry.request.account);
    CHECK(standing.priority <= entry.request.priority);
    reached.priority_raised += standing.priority < entry.request.priority;
    if (entry.stage == Stage::kSeated) continue;
    CHECK(standing.place < inbox.queue_size && inbox.queue[standing.place] == id);
    waiting++;
    reached.tenants_contended += standing.account != inbox.standings[inbox.queue[0]].account;
  }
  CHECK_EQ(inbox.queue_size, waiting);
  for (uint32_t i = 0; i < s.accounts.count; i++) {
    CHECK_EQ(s.accounts.all[i].requests, requests[i]);
    for (uint32_t j = 0; j < i; j++) CHECK(s.accounts.all[i].id != s.accounts.all[j].id);
  }
}

}  // namespace hl::test
