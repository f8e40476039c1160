// Every live request's record, and the payloads of those that have no seat yet. Each connection
// has its own share of both, equal to its credits, so the command ring can always be drained.
#pragma once

#include "ring/ring.h"
#include "scheduler/arena.h"
#include "scheduler/config.h"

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
  uint32_t seat;   // kNone until it has one
  uint32_t words;  // of the payload, so far
  uint32_t first_page, filling_page;
};

// What the policy orders a waiting or seated request by.
struct Standing {
  uint64_t arrival_ns;  // at its frontend, by the inbox's clock
  uint64_t work;        // that is left of its prompt
  int32_t priority;
  uint32_t account;
  uint32_t connection;
  uint32_t place;  // in the queue, while it waits
};

struct Inbox {
  struct Share {
    uint32_t free_page, free_pages;
  };

  Entry* entries;  // a connection's, by handle index, then the next connection's
  Standing* standings;
  uint32_t* queue;  // the waiting entries, in no order
  uint32_t queue_size;
  Share* shares;
  uint32_t* next_page;  // in a payload, or among the free ones
  uint32_t* page_words;
  uint32_t entries_per_connection;
  uint64_t last_arrival_ns;
  uint64_t waiting_tokens;  // that no source offers

  HL_FN void carve(Arena& arena, const HlSchedulerConfig& config) {
    entries_per_connection = config.slot.request_credits;
    const uint64_t pages = config.connections * config.slot.page_credits;
    arena.carve(entries, config.connections * entries_per_connection);
    arena.carve(standings, config.connections * entries_per_connection);
    arena.carve(queue, config.connections * entries_per_connection);
    arena.carve(shares, config.connections);
    arena.carve(next_page, pages);
    arena.carve(page_words, pages * HL_PAGE_WORDS);
  }

  template <class Team>
  HL_FN void reset(Team& team, const HlSchedulerConfig& config) {
    const uint32_t pages = config.slot.page_credits;
    team.for_each(config.connections * pages, [&](uint32_t page) { next_page[page] = page + 1; });
    team.for_each(config.connections, [&](uint32_t i) { shares[i] = {i * pages, pages}; });
  }

  HL_FN uint32_t id_of(uint32_t connection, uint32_t index) const {
    return connection * entries_per_connection + index;
  }

  HL_FN uint32_t connection_of(uint32_t id) const { return id / entries_per_connection; }

  HL_FN uint32_t* page(uint32_t index) const {
    return page_words + uint64_t(index) * HL_PAGE_WORDS;
  }

  // One that starts in this page of a payload. It may end in the next.
  HL_FN HlName name_at(uint32_t index, uint32_t at) const {
    const auto word = [&](uint32_t i) -> uint64_t {
      return page(at + i < HL_PAGE_WORDS ? index : next_page[index])[(at + i) % HL_PAGE_WORDS];
    };
    return {word(0) | word(1) << 32, word(2) | word(3) << 32};
  }

  // Each arrival has a later time than the last, and any wait before it can be taken off that.
  HL_FN uint64_t clock_ns(uint64_t now_ns) const {
    return greater(now_ns + (uint64_t(1) << 52), last_arrival_ns + 1);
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
    entries[id] = {request, Stage::kArriving, kNone, 0, share.free_page, share.free_page};
    for (uint32_t i = 0; i < pages; i++) share.free_page = next_page[share.free_page];
    share.free_pages -= pages;
  }

  HL_FN void enqueue(uint32_t id, uint64_t now_ns, uint32_t account, uint64_t work) {
    const HlRequest& request = entries[id].request;
    entries[id].stage = Stage::kWaiting;
    last_arrival_ns = clock_ns(now_ns);
    const uint64_t arrival_ns = last_arrival_ns - request.waited_ms * uint64_t(1000000);
    standings[id] = {arrival_ns, work, request.priority, account, connection_of(id), queue_size};
    queue[queue_size++] = id;
    waiting_tokens += unoffered_tokens(request);
  }

  // Takes an arriving or waiting entry off the queue and frees its pages.
  HL_FN void leave(uint32_t id, Stage next) {
    Entry& entry = entries[id];
    Share& share = shares[connection_of(id)];
    if (entry.stage == Stage::kWaiting) {
      const uint32_t place = standings[id].place, moved = queue[--queue_size];
      queue[place] = moved;
      standings[moved].place = place;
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
