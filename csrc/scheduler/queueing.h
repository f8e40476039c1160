// Puts a request whose payload is complete in the queue, with what the policy orders it by.
#pragma once

#include "scheduler/state.h"

namespace hl {

// How many of the first `blocks` names in a payload the prefix cache has at this moment.
template <class Team>
HL_FN uint32_t cached_names(Team& team, const State& s, const Entry& entry, uint32_t blocks) {
  const Inbox& inbox = s.inbox;
  const uint32_t names_at = payload_layout(entry.request).names;
  uint32_t hits = 0, page = entry.first_page;
  for (uint32_t first = 0; hits < blocks; first += HL_PAGE_WORDS, page = inbox.next_page[page]) {
    const uint32_t at = names_at + hits * kNameWords - first;
    if (at >= HL_PAGE_WORDS) continue;
    const uint32_t count = lesser(blocks - hits, ceil_div(HL_PAGE_WORDS - at, kNameWords));
    const uint32_t found = sum(team, count, [&](uint32_t i) {
      return uint32_t(s.pool.find(inbox.name_at(page, at + i * kNameWords)) != kNone);
    });
    hits += found;
    if (found < count) break;
  }
  return hits;
}

// The work of the tokens that neither the cache nor the request's source is to bring.
template <class Team>
HL_FN uint64_t prompt_work(Team& team, const State& s, const Entry& entry) {
  const HlRequest& request = entry.request;
  const uint32_t first_output = request.score_from ? request.score_from : request.given_tokens;
  const uint32_t cacheable = s.config.prefix_caching ? (first_output - 1) / HL_BLOCK_TOKENS : 0;
  const uint32_t offered = s.pulls.page ? lesser(offered_blocks(request), cacheable) : 0;
  const uint32_t spared = greater(offered, cached_names(team, s, entry, cacheable));
  const uint32_t first = spared * HL_BLOCK_TOKENS;
  return StepPacer::work(s.config, first, request.given_tokens - first);
}

template <class Team>
HL_FN void enqueue(Team& team, State& s, uint32_t id) {
  const Entry& entry = s.inbox.entries[id];
  const uint64_t work = prompt_work(team, s, entry);
  const uint32_t account = s.accounts.place_for(team, entry.request.account);
  team.once([&] {
    s.accounts.add_request(account, entry.request.account);
    s.inbox.enqueue(id, s.polled_at_ns, account, work);
  });
}

}  // namespace hl
