#include "simulation/kv_audit.h"

#include "check.h"
#include "simulation/situations.h"

namespace hl::test {

KvAudit::KvAudit(const Truth& truth, const SchedulerMemory& memory, const HlRegion& kv,
                 uint32_t blocks)
    : truth_(truth),
      head_(memory.directory),
      contents_(memory.contents),
      kv_(reinterpret_cast<const uint64_t*>(kv.base)),
      kv_words_(kv.bytes / kWordBytes / HL_BLOCK_TOKENS / blocks),
      layout_(directory_layout(blocks, blocks)),
      headers_(blocks) {}

void KvAudit::check(const State& s) {
  check_bytes(s);
  check_headers(s);
  check_ways(s);
  check_load(s);
}

void KvAudit::check_bytes(const State& s) const {
  for (uint32_t block = 0; block < s.config.blocks; block++) {
    if (!s.pool.named[block]) continue;
    const Truth::Block* const expected = truth_.find(s.pool.names[block]);
    CHECK(expected);
    const uint64_t* word = kv_ + block * HL_BLOCK_TOKENS * kv_words_;
    uint64_t wrong_bits = 0;
    for (const uint64_t value : expected->kv) {
      for (uint32_t i = 0; i < kv_words_; i++) wrong_bits |= *word++ ^ value;
    }
    if (wrong_bits) fail(__FILE__, __LINE__, "a wrong block was committed");
  }
}

void KvAudit::check_headers(const State& s) {
  for (uint32_t block = 0; block < s.config.blocks; block++) {
    const Header header{array_at<uint64_t>(layout_.sequences)[block],
                        array_at<HlName>(layout_.names)[block]};
    CHECK_EQ(header.sequence % 2 == 0, s.pool.named[block]);
    if (s.pool.named[block]) CHECK(same(header.name, s.pool.names[block]));
    Header& last = headers_[block];
    CHECK(header.sequence >= last.sequence + !same(header.name, last.name));
    last = header;
  }
}

// Each way leads to a named block, and each named block has one, unless its bucket was full.
void KvAudit::check_ways(const State& s) const {
  const uint64_t* const ways = array_at<uint64_t>(layout_.ways);
  uint32_t accounted = 0;
  for (uint32_t i = 0; i < layout_.buckets * HL_DIRECTORY_WAYS; i++) {
    if (ways[i] == 0) continue;
    const uint32_t block = block_in(ways[i]);
    CHECK(block < s.config.blocks && s.pool.named[block]);
    CHECK(way_matches(ways[i], s.pool.names[block]));
    CHECK_EQ(i, bucket_for(s.pool.names[block], layout_.buckets) * HL_DIRECTORY_WAYS +
                    s.pool.directory.way_of[block]);
    accounted++;
  }
  for (uint32_t block = 0; block < s.config.blocks; block++) {
    accounted += s.pool.named[block] && s.pool.directory.way_of[block] == HL_DIRECTORY_WAYS;
  }
  CHECK_EQ(accounted, s.pool.named_count);
}

void KvAudit::check_load(const State& s) const {
  const HlLoad& load = head_->load;
  CHECK_EQ(load.checksum, status_checksum(reinterpret_cast<const uint64_t*>(&load)));
  CHECK_EQ(load.reserved_blocks, s.pulls.reserved_blocks);
  CHECK(load.missed_pulls + load.abandoned_pulls <= load.pulls);

  // At least what no source offers and nothing can have cached, and at most every prompt.
  uint64_t least = 0, most = 0;
  for (uint32_t id = 0; id < s.config.connections * s.config.slot.request_credits; id++) {
    const Entry& entry = s.inbox.entries[id];
    if (entry.stage == Stage::kWaiting) {
      if (entry.request.kv_source.node == 0) least += entry.request.given_tokens;
      most += entry.request.given_tokens;
    } else if (entry.stage == Stage::kSeated) {
      const uint32_t seat = entry.seat;
      const uint32_t left =
          s.seats.resident(seat) ? s.seats.uncomputed(seat) : s.seats.length[seat];
      if (left > 1 && !s.seats.awaits(seat)) least += left;
      if (left > 1) most += left - s.seats.awaits(seat) * HL_BLOCK_TOKENS;
    }
  }
  CHECK(least <= load.queued_tokens && load.queued_tokens <= most);
}

void KvAudit::check_contents(uint64_t sequence, HlName name) const {
  const HlBlockContents& entry = contents_->entries[sequence % HL_BLOCK_LOG_ENTRIES];
  CHECK_EQ(entry.checksum, contents_checksum(sequence, reinterpret_cast<const uint64_t*>(&entry)));
  const Truth::Block* const expected = truth_.find(name);
  CHECK(expected && same(entry.parent, expected->parent));
  CHECK(std::equal(expected->tokens.begin(), expected->tokens.end(), entry.tokens));
}

bool open_to_mover(const State& s, uint32_t block) {
  for (uint32_t index = 0; index < HL_MAX_PULLS; index++) {
    const Pull& pull = s.pulls.all[index];
    if (pull.count == 0) continue;
    const PullReport report = s.pulls.report(index);
    const uint32_t* const blocks = s.pulls.blocks[index];
    if (!report.ended && std::count(blocks + report.landed, blocks + pull.count, block)) {
      reached.landed_after_withdrawal += pull.seat == kNone;
      return true;
    }
  }
  return false;
}

}  // namespace hl::test
