// What a client asks for, what it has heard so far, and the records that say so.
#pragma once

#include <optional>
#include <vector>

#include "ring/api.h"
#include "ring/ring.h"

namespace hl::test {

using Tokens = std::vector<uint32_t>;
using Record = std::vector<uint32_t>;

constexpr HlName kNameKey{0x6b65795f6c6f77, 0x6b65795f686967};
constexpr uint32_t kMostPartWords = (HL_MAX_RECORD_BYTES - sizeof(HlPayload)) / sizeof(uint32_t);

struct Job {
  Tokens prompt;
  uint32_t max_tokens = 1;
  bool scores_prompt = false;
  HlName tenant{};
  uint32_t account = 0;
  int32_t priority = 0;
  bool is_short = false;  // as from a frontend that knows neither
  HlSampling sampling{};
  Tokens stop_ids;
  std::vector<HlBias> biases;
  HlKvSource source{};
  uint64_t grammar = 0;  // the seed of its masks; 0 if it has none
  void (*spoil)(HlRequest&) = nullptr;
  uint32_t refusal = 0;  // the reason for which the device has to refuse it

  std::optional<uint64_t> first_sent_ns;
  uint32_t waited_ms = 0;
  uint32_t scored = 0;
  Tokens generated;
  uint32_t cached_tokens = 0;
  uint32_t times_returned = 0;
  bool cancelled = false;
  uint32_t reason = 0;  // once it has ended

  Tokens known_tokens() const {
    Tokens tokens = prompt;
    tokens.insert(tokens.end(), generated.begin(), generated.end());
    return tokens;
  }
};

template <class T>
void append_words(Record& record, const T* items, size_t count) {
  const size_t at = record.size();
  record.resize(at + count * sizeof(T) / sizeof(uint32_t));
  if (count) memcpy(&record[at], items, count * sizeof(T));
}

template <class Fixed>
Record make_record(uint16_t kind, Fixed fixed, const uint32_t* body = nullptr, uint32_t words = 0) {
  fixed.header = {kind, uint16_t(sizeof fixed + ceil_div(words, 2u) * kWordBytes), 0};
  Record record;
  append_words(record, &fixed, 1);
  append_words(record, body, words);
  record.resize(fixed.header.bytes / sizeof(uint32_t));
  return record;
}

inline Record cancel_record(HlHandle handle) {
  return make_record(HL_RECORD_CANCEL, HlCancel{{}, handle});
}

inline std::vector<HlName> block_names(const Job& job) {
  const Tokens tokens = job.known_tokens();
  std::vector<HlName> names(tokens.size() / HL_BLOCK_TOKENS);
  hl_name_blocks(kNameKey, job.tenant, tokens.data(), names.size(), names.data());
  return names;
}

inline Record payload_of(const Job& job) {
  const Tokens tokens = job.known_tokens();
  const std::vector<HlName> names = block_names(job);
  Record payload = job.stop_ids;
  append_words(payload, job.biases.data(), job.biases.size());
  append_words(payload, names.data(), names.size());
  append_words(payload, tokens.data(), tokens.size());
  return payload;
}

// The request, from where it has got to, and then its payload in parts.
inline std::vector<Record> encode(const Job& job, HlHandle handle,
                                  uint32_t part_words = kMostPartWords, uint32_t mask_slot = 0) {
  HlRequest request{};
  request.handle = handle;
  request.tenant = job.tenant;
  request.sampling = job.sampling;
  request.prompt_tokens = uint32_t(job.prompt.size());
  request.given_tokens = uint32_t(job.prompt.size() + job.generated.size());
  request.max_tokens = job.max_tokens;
  request.score_from = job.scores_prompt && job.scored + 1 < job.prompt.size() ? job.scored + 1 : 0;
  request.stop_id_count = uint32_t(job.stop_ids.size());
  request.bias_count = uint32_t(job.biases.size());
  request.mask_slot = mask_slot;
  request.kv_source = job.source;
  request.account = job.account;
  request.priority = job.priority;
  request.waited_ms = job.waited_ms;
  if (job.spoil) job.spoil(request);

  std::vector<Record> records{make_record(HL_RECORD_REQUEST, request)};
  if (job.is_short) {
    records[0].resize(HL_SHORT_REQUEST_BYTES / sizeof(uint32_t));
    records[0][0] = HL_SHORT_REQUEST_BYTES << 16 | HL_RECORD_REQUEST;
  }
  const Record payload = payload_of(job);
  for (uint32_t first = 0; first < payload.size(); first += part_words) {
    const uint32_t words = lesser(part_words, uint32_t(payload.size()) - first);
    records.push_back(make_record(HL_RECORD_PAYLOAD, HlPayload{{}, handle, first, words},
                                  &payload[first], words));
  }
  return records;
}

}  // namespace hl::test
