// Every live request's record, and the payloads of those that have no seat yet. Each connection
// has its own share of both, equal to its credits, so the command ring can always be drained.
#pragma once

#include "ring/ring.h"
#include "scheduler/config.h"
#include "scheduler/linked_list.h"

namespace hl {

enum class Stage : uint32_t { kFree = 0, kArriving, kWaiting, kSeated };

// How many of a request's first blocks its source is said to have.
HL_FN uint32_t offered_blocks(const HlRequest& request) {
  const uint32_t said = request.kv_source.node ? request.kv_source.blocks % HL_KV_FOLLOWS : 0;
  return lesser<uint32_t>(said, request.given_tokens / HL_BLOCK_TOKENS);
}

struct Entry {
  HlRequest request;
  Stage stage;
  uint32_t seat;
  uint64_t arrival;
  uint32_t words;  // of the payload, so far
  uint32_t first_page, filling_page;
};

struct Inbox {
  struct Share {
    LinkedList waiting;  // oldest first
    uint32_t free_page, free_pages;
  };

  Entry* entries;  // a connection's, by handle index, then the next connection's
  Links* waiting_links;
  Share* shares;
  uint32_t* next_page;  // in a payload, or among the free ones
  uint32_t* page_words;
  uint32_t entries_per_connection;
  uint64_t arrivals;
  uint64_t waiting_tokens;  // that no source offers

  HL_FN void carve(Arena& arena, const HlSchedulerConfig& config) {
    entries_per_connection = config.slot.request_credits;
    const uint64_t pages = config.connections * config.slot.page_credits;
    arena.carve(entries, config.connections * entries_per_connection);
    arena.carve(waiting_links, config.connections * entries_per_connection);
    arena.carve(shares, config.connections);
    arena.carve(next_page, pages);
    arena.carve(page_words, pages * HL_PAGE_WORDS);
  }

  template <class Team>
  HL_FN void reset(Team& team, const HlSchedulerConfig& config) {
    const uint32_t pages = config.slot.page_credits;
    team.for_each(config.connections * pages, [&](uint32_t page) { next_page[page] = page + 1; });
    team.for_each(config.connections, [&](uint32_t i) { shares[i] = {{}, i * pages, pages}; });
  }

  HL_FN uint32_t id_of(uint32_t connection, uint32_t index) const {
    return connection * entries_per_connection + index;
  }

  HL_FN uint32_t connection_of(uint32_t id) const { return id / entries_per_connection; }

  HL_FN uint32_t* page(uint32_t index) const {
    return page_words + uint64_t(index) * HL_PAGE_WORDS;
  }

  HL_FN static uint32_t pages_for(const HlRequest& request) {
    return ceil_div<uint32_t>(payload_layout(request).end, HL_PAGE_WORDS);
  }

  HL_FN static uint32_t unoffered_tokens(const HlRequest& request) {
    return request.given_tokens - offered_blocks(request) * HL_BLOCK_TOKENS;
  }

  // Starts an entry with all the pages that its payload needs. The connection must have them.
  HL_FN void begin(uint32_t id, const HlRequest& request) {
    Share& share = shares[connection_of(id)];
    const uint32_t pages = pages_for(request);
    entries[id] = {request, Stage::kArriving, kNone, 0, 0, share.free_page, share.free_page};
    for (uint32_t i = 0; i < pages; i++) share.free_page = next_page[share.free_page];
    share.free_pages -= pages;
  }

  HL_FN void enqueue(uint32_t id) {
    entries[id].stage = Stage::kWaiting;
    entries[id].arrival = arrivals++;
    waiting_tokens += unoffered_tokens(entries[id].request);
    shares[connection_of(id)].waiting.append(waiting_links, id);
  }

  // Takes an arriving or waiting entry off its queue and frees its pages.
  HL_FN void leave(uint32_t id, Stage next) {
    Entry& entry = entries[id];
    Share& share = shares[connection_of(id)];
    if (entry.stage == Stage::kWaiting) {
      share.waiting.remove(waiting_links, id);
      waiting_tokens -= unoffered_tokens(entry.request);
    }
    const uint32_t pages = pages_for(entry.request);
    uint32_t last = entry.first_page;
    for (uint32_t i = 1; i < pages; i++) last = next_page[last];
    next_page[last] = share.free_page;
    share.free_page = entry.first_page;
    share.free_pages += pages;
    entry.stage = next;
  }
};

}  // namespace hl
