// Checks and carries out one command, from its private copy. A wrong value fails its request; a
// record that breaks the protocol closes its connection.
#pragma once

#include "scheduler/endings.h"
#include "scheduler/queueing.h"

namespace hl {

// The reason to refuse a request, or 0. The sampler copes with any bits in the float fields.
HL_FN uint32_t refusal(const State& s, const HlRequest& request) {
  const uint64_t limit = uint64_t(request.prompt_tokens) + request.max_tokens;
  const bool resumed = request.given_tokens > request.prompt_tokens;
  if (request.prompt_tokens == 0 || request.given_tokens < request.prompt_tokens ||
      (resumed && (request.given_tokens >= limit || request.score_from != 0)) ||
      request.score_from >= request.prompt_tokens || request.stop_id_count > HL_MAX_STOP_IDS ||
      request.bias_count > HL_MAX_LOGIT_BIASES || request.sampling.logprobs < -1 ||
      request.sampling.logprobs > HL_MAX_TOP_LOGPROBS ||
      request.mask_slot > s.config.slot.mask_slots) {
    return HL_END_INVALID;
  }
  // A frozen mover keeps its reserved blocks, and the oldest request must advance even then.
  const uint64_t sure_blocks = s.config.blocks - s.config.most_reserved_blocks;
  if (limit > s.config.max_length || limit > sure_blocks * HL_BLOCK_TOKENS) {
    return HL_END_TOO_LARGE;
  }
  return s.command == HL_RUN ? 0 : HL_END_DRAINING;
}

HL_FN bool begin_request(State& s, uint32_t connection, const HlRequest& request) {
  Connection& from = s.connections[connection];
  const uint32_t id = s.inbox.id_of(connection, request.handle.index);
  if (s.inbox.entries[id].stage != Stage::kFree ||
      from.event_room() < from.promised_bytes + (from.live_requests + 1) * sizeof(HlFinal)) {
    return false;
  }
  const uint32_t reason = refusal(s, request);
  if (!reason && Inbox::pages_for(request) > s.inbox.shares[connection].free_pages) return false;
  from.live_requests++;
  if (reason) {
    finish(s, connection, request.handle, reason, 0);
  } else {
    s.inbox.begin(id, request);
  }
  return true;
}

HL_FN bool is_token_id(const PayloadLayout& layout, uint32_t word) {
  if (word < layout.biases || word >= layout.tokens) return true;
  return word < layout.names && (word - layout.biases) % kBiasWords == 0;
}

template <class Team>
HL_FN bool store_payload(Team& team, State& s, uint32_t id, uint32_t record_bytes) {
  Entry& entry = s.inbox.entries[id];
  const auto part = from_words<HlPayload>(s.record);
  const PayloadLayout layout = payload_layout(entry.request);
  if (entry.stage != Stage::kArriving || part.first_word != entry.words ||
      part.words > layout.end - entry.words ||
      record_bytes != sizeof part + ceil_div(part.words, 2u) * kWordBytes) {
    return false;
  }

  const uint64_t* const body = s.record + sizeof part / kWordBytes;
  uint32_t unknown_ids = 0;
  for (uint32_t done = 0; done < part.words;) {
    const uint32_t first = entry.words, in_page = first % HL_PAGE_WORDS;
    const uint32_t count = lesser(part.words - done, HL_PAGE_WORDS - in_page);
    unknown_ids += sum(team, count, [&](uint32_t i) {
      const auto word = uint32_t(body[(done + i) / 2] >> (done + i) % 2 * 32);
      s.inbox.page(entry.filling_page)[in_page + i] = word;
      return uint32_t(word >= s.config.vocab_size && is_token_id(layout, first + i));
    });
    team.once([&] {
      entry.words += count;
      if (in_page + count == HL_PAGE_WORDS) {
        entry.filling_page = s.inbox.next_page[entry.filling_page];
      }
    });
    done += count;
  }
  if (unknown_ids) {
    team.once([&] { end_request(s, id, HL_END_INVALID); });
  } else if (entry.words == layout.end) {
    enqueue(team, s, id);
  }
  return true;
}

// Returns false if the record breaks the protocol.
template <class Team>
HL_FN bool handle_command(Team& team, State& s, uint32_t connection) {
  // Every command starts as a cancel does.
  const auto [header, handle] = from_words<HlCancel>(s.record);
  if (handle.index >= s.config.slot.request_credits) return false;
  const uint32_t id = s.inbox.id_of(connection, handle.index);
  const Entry& entry = s.inbox.entries[id];
  // A request may end while records for it are still on their way.
  const bool stale =
      entry.stage == Stage::kFree || entry.request.handle.generation != handle.generation;

  const bool is_short = header.bytes == HL_SHORT_REQUEST_BYTES;
  if (header.kind == HL_RECORD_REQUEST && (header.bytes == sizeof(HlRequest) || is_short)) {
    return team.decide([&] {
      auto request = from_words<HlRequest>(s.record);
      if (is_short) request.account = request.waited_ms = 0;
      return begin_request(s, connection, request);
    });
  }
  if (header.kind == HL_RECORD_PAYLOAD && header.bytes > sizeof(HlPayload)) {
    return stale || store_payload(team, s, id, header.bytes);
  }
  if (header.kind == HL_RECORD_CANCEL && header.bytes == sizeof(HlCancel)) {
    if (!stale) team.once([&] { end_request(s, id, HL_END_CANCELLED); });
    return true;
  }
  return false;
}

}  // namespace hl
