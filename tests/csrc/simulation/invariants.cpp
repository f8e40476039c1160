#include "simulation/invariants.h"

#include <algorithm>
#include <vector>

#include "check.h"
#include "scheduler/policy.h"
#include "simulation/situations.h"
#include "simulation/standing_checks.h"

namespace hl::test {
namespace {

class Census {
 public:
  explicit Census(uint32_t items) : seen_(items) {}

  void count(uint32_t item) {
    CHECK(item < seen_.size() && !seen_[item]);
    seen_[item] = 1;
  }

  bool has(uint32_t item) const { return seen_[item]; }
  bool complete() const { return std::count(seen_.begin(), seen_.end(), 0) == 0; }

 private:
  std::vector<uint8_t> seen_;
};

// Returns the blocks that the mover may write to.
Census check_pulls(const State& s) {
  const Pulls& pulls = s.pulls;
  Census reserved(s.config.blocks);
  uint32_t busy = 0, blocks = 0;
  for (uint32_t index = 0; index < HL_MAX_PULLS; index++) {
    const Pull& pull = pulls.all[index];
    if (pull.count == 0) continue;
    busy++;
    if (pull.seat != kNone) CHECK_EQ(s.seats.pull[pull.seat], index);
    for (uint32_t i = pull.landed; i < pull.count; i++, blocks++) {
      const uint32_t block = pulls.blocks[index][i];
      reserved.count(block);
      CHECK(!s.pool.named[block]);
      CHECK_EQ(s.pool.references[block], 1 + (pull.seat != kNone));
      if (pull.seat == kNone) continue;
      const uint32_t place = s.seats.published_blocks[pull.seat] + i - pull.landed;
      CHECK(place < s.seats.awaited_blocks[pull.seat] && s.seats.blocks[pull.seat][place] == block);
    }
  }
  CHECK_EQ(pulls.busy, busy);
  CHECK_EQ(pulls.reserved_blocks, blocks);
  CHECK(blocks <= s.config.most_reserved_blocks);
  return reserved;
}

std::vector<uint32_t> count_holders(const State& s) {
  const Census reserved = check_pulls(s);
  std::vector<uint32_t> holders(s.config.blocks);
  for (uint32_t age = 0; age < s.seats.count; age++) {
    const uint32_t seat = s.seats.by_age[age];
    for (uint32_t i = 0; i < s.seats.block_count[seat]; i++) {
      const uint32_t block = s.seats.blocks[seat][i];
      reached.block_shared += holders.at(block)++ > 0;
      // A request keeps its whole written prefix in the cache, and nothing unwritten.
      const bool cached = s.config.prefix_caching && i < s.seats.computed[seat] / HL_BLOCK_TOKENS;
      CHECK_EQ(s.pool.named[block], cached);
      CHECK(cached ? same(s.pool.names[block], s.seats.names[seat][i])
                   : s.pool.references[block] == 1u + reserved.has(block));
      if (reserved.has(block)) CHECK(s.seats.pull[seat] != kNone);
    }
  }
  for (uint32_t block = 0; block < s.config.blocks; block++) holders[block] += reserved.has(block);
  return holders;
}

void check_blocks(const State& s) {
  const BlockPool& pool = s.pool;
  const std::vector<uint32_t> holders = count_holders(s);
  Census blocks(s.config.blocks);
  uint32_t named = 0, idle = 0;
  for (uint32_t block = 0; block < s.config.blocks; block++) {
    CHECK_EQ(pool.references[block], holders[block]);
    if (holders[block]) blocks.count(block);
    if (pool.named[block]) CHECK_EQ(pool.find(pool.names[block]), block);
    named += pool.named[block];
  }
  for (uint32_t i = 0; i < pool.blank_count; i++) {
    blocks.count(pool.blank[i]);
    CHECK(!pool.named[pool.blank[i]]);
  }
  for (uint32_t block = pool.idle.first; block != kNone; block = pool.idle_links[block].next) {
    blocks.count(block);
    CHECK(pool.named[block]);
    idle++;
  }
  CHECK(blocks.complete());
  CHECK_EQ(pool.idle.size, idle);
  CHECK_EQ(pool.named_count, named);
}

void check_seats(const State& s) {
  const Seats& seats = s.seats;
  Census census(s.config.seats);
  uint32_t masked = 0;
  for (uint32_t age = 0; age < seats.count; age++) {
    const uint32_t seat = seats.by_age[age];
    census.count(seat);
    masked += seats.mask[seat] != nullptr;
    reached.late_mask_preempted += seats.mask_is_late[seat] && !seats.resident(seat);
    reached.mask_overdue += seats.mask_late_ns[seat] > s.config.mask_patience_ns;
    const Entry& entry =
        s.inbox.entries[s.inbox.id_of(seats.connection[seat], seats.handle[seat].index)];
    CHECK(entry.stage == Stage::kSeated && entry.seat == seat);
    if (seats.pull[seat] != kNone) CHECK_EQ(s.pulls.all[seats.pull[seat]].seat, seat);
    CHECK(&entry == &s.inbox.entries[seats.entry[seat]]);
    if (age == 0) continue;
    const uint32_t older = seats.by_age[age - 1];
    if (by_priority(s.config)) {
      CHECK(s.standing_of(older).arrival_ns <= s.standing_of(seat).arrival_ns);
    } else if (seats.resident(seat)) {
      CHECK(seats.resident(older));
    }
  }
  for (uint32_t i = 0; i < s.config.seats - seats.count; i++) census.count(seats.vacant[i]);
  CHECK(census.complete());
  CHECK_EQ(seats.masked_count, masked);
}

void check_connection(const State& s, uint32_t index) {
  const Inbox& inbox = s.inbox;
  const HlSlotShape& shape = s.config.slot;
  Census pages(shape.page_credits);
  const auto count_chain = [&](uint32_t page, uint32_t length) {
    for (; length > 0; length--, page = inbox.next_page[page]) {
      pages.count(page - index * shape.page_credits);
    }
  };
  count_chain(inbox.shares[index].free_page, inbox.shares[index].free_pages);
  uint32_t live = 0;
  for (uint32_t handle = 0; handle < shape.request_credits; handle++) {
    const Entry& entry = inbox.entries[inbox.id_of(index, handle)];
    live += entry.stage != Stage::kFree;
    if (entry.stage == Stage::kArriving || entry.stage == Stage::kWaiting) {
      count_chain(entry.first_page, Inbox::pages_for(entry.request));
    }
  }
  CHECK(pages.complete());

  const Connection& connection = s.connections[index];
  CHECK_EQ(connection.live_requests, live);
  CHECK(connection.event_head - connection.event_tail + live * sizeof(HlFinal) <=
        shape.event_ring_bytes);
}

Census check_sequences(const State& s) {
  const Batch& batch = s.batch;
  Census planned(s.config.seats);
  uint32_t tokens = 0, rows = 0;
  for (uint32_t i = 0; i < batch.sequences; i++) {
    const uint32_t seat = batch.seat[i], count = batch.token_count[i];
    planned.count(seat);
    CHECK(s.connections[s.seats.connection[seat]].open() && !s.paused(seat));
    CHECK(!s.seats.awaits(seat) && !(i < batch.decodes && s.seats.mask_is_late[seat]));
    CHECK(count > 0 && count <= (i < batch.decodes ? HL_BLOCK_TOKENS : s.seats.uncomputed(seat)));
    CHECK_EQ(s.seats.block_count[seat], s.seats.blocks_needed(seat));
    CHECK(batch.first_token[i] == tokens && batch.first_row[i] == rows);
    tokens += count;
    rows += batch.row_count[i];
    reached.chunked += count < s.seats.uncomputed(seat);
  }
  CHECK(batch.tokens == tokens && tokens <= s.config.token_budget);
  CHECK(batch.logit_rows == rows && rows <= s.config.logit_budget);
  reached.token_budget_full += tokens == s.config.token_budget;
  reached.logit_budget_full += rows == s.config.logit_budget && rows > batch.sequences;
  return planned;
}

}  // namespace

void check_ownership(const State& s) {
  check_seats(s);
  check_blocks(s);
  check_standings(s);
  for (uint32_t index = 0; index < s.config.connections; index++) check_connection(s, index);
}

void check_batch(const State& s) {
  const Census planned = check_sequences(s);
  bool oldest = true, awaited = false, lacks_blocks = false;
  for (uint32_t age = 0; age < s.seats.count; age++) {
    const uint32_t seat = s.seats.by_age[age];
    reached.ran_beside_paused += s.paused(seat) && s.batch.tokens > 0;
    const bool awaits = s.seats.resident(seat) && s.seats.awaits(seat);
    if (awaits) CHECK(s.pulls.busy > 0);  // or no clock would run for it
    awaited |= awaits;
    if (s.paused(seat)) continue;
    if (by_priority(s.config) && !s.seats.resident(seat)) {
      reached.overtook += s.batch.sequences > s.batch.decodes;
      lacks_blocks = true;
      continue;
    }
    // It may have got its blocks in this step, and found no logit row but the one kept for another.
    const bool just_admitted = by_priority(s.config) && !planned.has(seat) &&
                               s.seats.computed[seat] == s.seats.first_logit_position(seat) &&
                               s.seats.computed[seat] % HL_BLOCK_TOKENS == 0 &&
                               s.batch.logit_rows + 1 >= s.config.logit_budget;
    if (s.seats.mask_is_late[seat] && s.seats.resident(seat) && s.seats.uncomputed(seat) == 1) {
      reached.ran_beside_late_mask += s.batch.tokens > 0;
      awaited = true;
      oldest = false;
      continue;
    }
    const bool streaming = s.seats.resident(seat) && s.seats.uncomputed(seat) == 1 &&
                           s.seats.computed[seat] % HL_BLOCK_TOKENS;  // so not just from the cache
    if ((oldest && !awaits && !just_admitted) || streaming) CHECK(planned.has(seat));
    oldest = false;
  }
  if (lacks_blocks) CHECK(s.batch.tokens > 0 || awaited);
  for (uint32_t place = 0; place < s.inbox.queue_size; place++) {
    if (s.connections[s.inbox.connection_of(s.inbox.queue[place])].paused) continue;
    CHECK(s.batch.tokens > 0 || awaited);
    reached.seats_full += s.seats.count == s.config.seats;
  }
}

void check_all_free(const State& s) {
  CHECK_EQ(s.seats.count, 0);
  CHECK_EQ(s.pulls.busy, 0);
  CHECK_EQ(s.pool.available(), s.config.blocks);
  for (uint32_t index = 0; index < s.config.connections; index++) {
    CHECK_EQ(s.connections[index].live_requests, 0);
    CHECK_EQ(s.inbox.shares[index].free_pages, s.config.slot.page_credits);
  }
}

}  // namespace hl::test
