#include "simulation/frontend.h"

namespace hl::test {
namespace {

bool equal(HlLogprob a, HlLogprob b) { return a.token == b.token && a.logprob == b.logprob; }

uint32_t next_position(const Job& job) {
  if (job.scores_prompt && job.scored + 1 < job.prompt.size()) return job.scored + 1;
  return uint32_t(job.prompt.size() + job.generated.size());
}

void count_ending(const Job& job, uint32_t reason) {
  reached.stopped += reason == HL_END_STOP;
  reached.reached_length += reason == HL_END_LENGTH;
  reached.cancelled += reason == HL_END_CANCELLED;
  reached.returned += reason == HL_END_RETURNED;
  reached.invalid += reason == HL_END_INVALID;
  reached.too_large += reason == HL_END_TOO_LARGE;
  reached.draining += reason == HL_END_DRAINING;
  reached.not_finite += reason == HL_END_NOT_FINITE;
  reached.empty_mask += reason == HL_END_EMPTY_MASK;
  reached.no_new_tokens += reason == HL_END_LENGTH && job.max_tokens == 0;
  reached.prompt_scored += reason == HL_END_LENGTH && job.scored > 0;
  reached.cache_hit += reason == HL_END_LENGTH && job.cached_tokens > 0;
}

}  // namespace

Frontend::Frontend(Engine& engine, Lease lease, uint32_t part_words)
    : link(engine, std::move(lease)),
      part_words_(part_words),
      free_pages_(engine.config.slot.page_credits) {
  for (uint32_t index = engine.config.slot.request_credits; index-- > 0;) {
    free_indexes_.push_back(index);
  }
  for (uint32_t slot = engine.config.slot.mask_slots; slot > 0; slot--)
    free_mask_slots_.push_back(slot);
}

void Frontend::cancel(Job& job) {
  if (job.cancelled || job.reason) return;
  job.cancelled = true;
  if (&job == sending_) {
    reached.cancel_while_arriving += !unsent_.empty();
    unsent_.clear();
  }
  for (const auto& [index, flight] : flights_) {
    if (flight.job != &job) continue;
    reached.cancel_with_ring_full += ring_full_;
    return CHECK(link.stage(cancel_record(flight.handle)));
  }
  backlog_.erase(std::find(backlog_.begin(), backlog_.end(), &job));
  job.reason = HL_END_CANCELLED;
}

void Frontend::send() {
  ring_full_ = false;
  while (!unsent_.empty() || start_next()) {
    ring_full_ = !link.stage(unsent_.front());
    if (ring_full_) break;
    unsent_.pop_front();
  }
  reached.command_ring_full += ring_full_;
  link.flush();
  for (auto& [index, flight] : flights_) {
    if (withholds_masks || !flight.needs_mask()) continue;
    flight.masked_position = flight.position();
    write_mask(flight.mask_slot, flight.handle, flight.position(), flight.job->grammar);
  }
}

void Frontend::write_stale_masks(Random& random) {
  for (const auto& [index, flight] : flights_) {
    if (!flight.needs_mask()) continue;
    HlHandle handle = flight.handle;
    uint32_t position = flight.position();
    uint32_t* const fields[] = {&handle.index, &handle.generation, &position};
    --*fields[random.below(std::size(fields))];
    write_mask(flight.mask_slot, handle, position, ~flight.job->grammar);
    reached.mask_stale++;
  }
}

void Frontend::write_mask(uint32_t slot, HlHandle handle, uint32_t position, uint64_t grammar) {
  const auto words = mask_words(grammar, position, link.channel.shape().mask_bytes);
  link.write_mask({slot, handle, position, reinterpret_cast<const uint8_t*>(words.data())});
}

bool Frontend::start_next() {
  if (backlog_.empty()) return false;
  reached.out_of_handles += free_indexes_.empty();
  if (free_indexes_.empty()) return false;
  const auto next = std::find_if(backlog_.begin(), backlog_.end(), [&](const Job* each) {
    return !each->grammar || !free_mask_slots_.empty();
  });
  reached.out_of_mask_slots += next != backlog_.begin();
  if (next == backlog_.end()) return false;
  Job& job = **next;
  const HlSchedulerConfig& config = link.engine.config;
  uint32_t pages = ceil_div<uint32_t>(uint32_t(payload_of(job).size()), HL_PAGE_WORDS);
  if (pages > config.slot.page_credits) pages = 0;  // it is refused before it takes any
  reached.out_of_pages += pages > free_pages_;
  if (pages > free_pages_) return false;

  const HlHandle handle{free_indexes_.back(), generation_};
  const uint32_t mask_slot = job.grammar ? free_mask_slots_.back() : 0;
  const uint64_t now_ns = link.engine.clock_ns();
  job.first_sent_ns = lesser(job.first_sent_ns.value_or(now_ns), now_ns);
  job.waited_ms = uint32_t((now_ns - *job.first_sent_ns) / 1000000);
  const std::vector<Record> records = encode(job, handle, part_words_, mask_slot);
  ring_full_ = !link.stage(records[0]);
  if (ring_full_) return false;
  backlog_.erase(next);
  if (mask_slot) free_mask_slots_.pop_back();
  free_indexes_.pop_back();
  generation_++;
  free_pages_ -= pages;
  flights_.emplace(handle.index,
                   Flight{&job, handle, pages, Reference(job, config.vocab_size), mask_slot});
  sending_ = &job;
  unsent_.assign(records.begin() + 1, records.end());
  reached.several_records += unsent_.size() > 1 && part_words_ == kMostPartWords;
  reached.short_request += job.is_short;
  reached.resumed += !job.generated.empty();
  return !unsent_.empty();
}

void Frontend::receive() {
  const HlReceived received = link.receive();
  reached.frontend_retried += received.unreadable;
  for (uint32_t at = 0; at < received.bytes;) {
    const auto* words = reinterpret_cast<const uint64_t*>(received.records + at);
    const auto [header, handle] = from_words<HlCancel>(words);
    const auto found = flights_.find(handle.index);
    CHECK(found != flights_.end() && found->second.handle.generation == handle.generation);
    Flight& flight = found->second;
    free_pages_ += flight.pages;
    flight.pages = 0;
    if (header.kind == HL_RECORD_TOKEN) {
      on_token(flight, words);
    } else {
      CHECK(header.kind == HL_RECORD_FINAL && header.bytes == sizeof(HlFinal));
      on_final(flight, from_words<HlFinal>(words));
      if (flight.mask_slot) free_mask_slots_.push_back(flight.mask_slot);
      flights_.erase(found);
      free_indexes_.push_back(handle.index);
    }
    at += header.bytes;
  }
}

void Frontend::on_token(const Flight& flight, const uint64_t* words) {
  Job& job = *flight.job;
  const Reference& reference = flight.reference;
  const auto event = from_words<HlToken>(words);
  CHECK_EQ(event.position, next_position(job));
  CHECK(event.position < reference.tokens.size());
  const uint64_t context = reference.contexts[event.position];
  CHECK(equal(event.chosen,
              {reference.tokens[event.position], reference.sampler.ranked(context, 0).logprob}));

  const uint32_t alternatives = alternative_count(job.sampling, reference.sampler.vocab_size);
  CHECK_EQ(event.header.bytes, sizeof event + alternatives * sizeof(HlLogprob));
  for (uint32_t i = 0; i < alternatives; i++) {
    const auto alternative = from_words<HlLogprob>(words + sizeof event / kWordBytes + i);
    CHECK(equal(alternative, reference.sampler.ranked(context, i + 1)));
  }
  reached.alternatives += alternatives > 0;

  CHECK(event.cached_tokens < event.position);
  if (event.position < job.prompt.size()) {
    job.scored++;
  } else {
    job.generated.push_back(event.chosen.token);
    reached.masked_token += job.grammar != 0;
  }
}

void Frontend::on_final(const Flight& flight, const HlFinal& event) {
  Job& job = *flight.job;
  if (&job == sending_) unsent_.clear();
  check_ending(flight, event.reason);
  job.cached_tokens = event.cached_tokens;
  count_ending(job, event.reason);
  const bool unfinished = event.reason == HL_END_RETURNED || event.reason == HL_END_CANCELLED;
  if (unfinished && !job.cancelled) {
    job.times_returned++;
    return backlog_.push_front(&job);
  }
  CHECK_EQ(job.reason, 0);
  job.reason = event.reason;
}

void Frontend::check_ending(const Flight& flight, uint32_t reason) const {
  if (reason == HL_END_CANCELLED) {  // the event may be read before the slot's new state
    return CHECK(flight.job->cancelled || !link.engine.state().connections[link.lease.slot].open());
  }
  if (reason == HL_END_DRAINING) return CHECK(link.engine.draining());
  if (reason == HL_END_RETURNED) return;
  CHECK_EQ(reason, flight.reference.reason);
  if (reason == HL_END_STOP || reason == HL_END_LENGTH) {
    CHECK_EQ(next_position(*flight.job), flight.reference.tokens.size());
  }
}

std::vector<Job*> Frontend::jobs() const {
  std::vector<Job*> all;
  for (const auto& [index, flight] : flights_) all.push_back(flight.job);
  all.insert(all.end(), backlog_.begin(), backlog_.end());
  return all;
}

}  // namespace hl::test
