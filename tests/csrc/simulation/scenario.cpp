#include "simulation/scenario.h"

#include "simulation/fake_model.h"

namespace hl::test {
namespace {

uint32_t power_of_two_from(uint64_t least) {
  uint32_t power = 1;
  while (power < least) power *= 2;
  return power;
}

uint32_t longest_request(const HlSchedulerConfig& config) {
  return lesser(config.max_length, (config.blocks - config.most_reserved_blocks) * HL_BLOCK_TOKENS);
}

constexpr uint32_t kMostStopIds = 3, kMostBiases = 150;

HlSlotShape draw_shape(Random& random, HlSchedulerConfig config) {
  HlSlotShape& shape = config.slot;
  shape.request_credits = random.between(1, 12);
  shape.command_ring_bytes = random.among({512, 1024, 8192});
  shape.event_ring_bytes = power_of_two_from(event_reserve(config) + random.among({8, 200, 2000}));
  HlRequest largest{};
  largest.stop_id_count = kMostStopIds;
  largest.bias_count = kMostBiases;
  largest.given_tokens = config.max_length;
  shape.page_credits = Inbox::pages_for(largest) + random.below(12);
  shape.mask_slots = random.between(1, shape.request_credits);
  shape.mask_bytes = ceil_div(config.vocab_size, 32u) * sizeof(uint32_t);
  return shape;
}

void draw_prompt(Random& random, const HlSchedulerConfig& config, const Job* earlier, Job& job) {
  const uint32_t longest = longest_request(config);
  uint32_t length = random.between(1, random.one_in(3) ? longest : lesser(longest, 40u));
  if (earlier && !earlier->refusal && !random.one_in(3)) {
    job.prompt = earlier->known_tokens();
    if (random.one_in(2)) length = lesser(longest, uint32_t(job.prompt.size()) + random.below(20));
  }
  if (random.one_in(3)) {  // at a block's edge
    length = lesser(longest, round_up<uint32_t>(length, HL_BLOCK_TOKENS) + random.below(3) - 1);
  }
  while (job.prompt.size() < length) job.prompt.push_back(random.below(config.vocab_size));
  job.prompt.resize(length);
}

void spoil(Random& random, const HlSchedulerConfig& config, Job& job) {
  static void (*const kWrongFields[])(HlRequest&) = {
      [](HlRequest& r) { r.prompt_tokens = 0; },
      [](HlRequest& r) { r.given_tokens--; },
      [](HlRequest& r) { r.given_tokens += r.max_tokens + 1; },
      [](HlRequest& r) { r.score_from = r.prompt_tokens; },
      [](HlRequest& r) { r.stop_id_count = HL_MAX_STOP_IDS + 1; },
      [](HlRequest& r) { r.bias_count = HL_MAX_LOGIT_BIASES + 1; },
      [](HlRequest& r) { r.sampling.logprobs = HL_MAX_TOP_LOGPROBS + 1; },
      [](HlRequest& r) { r.sampling.logprobs = -2; },
      [](HlRequest& r) { r.mask_slot = 1000; }};
  const uint32_t unknown_id = random.among({config.vocab_size, ~0u});
  job.refusal = HL_END_INVALID;
  switch (random.below(6)) {
    case 0:
      job.prompt[random.below(job.prompt.size())] = unknown_id;
      break;
    case 1:
      job.stop_ids = {0, unknown_id};
      break;
    case 2:
      job.biases = {{0, -1.0f}, {unknown_id, 0.0f}};
      break;
    case 3:
      job.max_tokens = random.among({longest_request(config) + 1, 0}) - uint32_t(job.prompt.size());
      job.refusal = HL_END_TOO_LARGE;
      break;
    default:
      job.spoil = kWrongFields[random.below(std::size(kWrongFields))];
  }
}

}  // namespace

HlSchedulerConfig draw_config(Random& random) {
  HlSchedulerConfig config{};
  config.name_key = kNameKey;
  config.heartbeat_timeout_ns = random.between(20, 100) * kMillisecond;
  config.unreadable_timeout_ns = random.between(10, 50) * kMillisecond;
  config.mask_patience_ns = random.among({5, 20, 1000, 1000}) * kMillisecond;
  config.step_target_ns = random.between(1, 4) * kMillisecond;
  config.priority_patience_ns = random.among({0, 2, 10, 1000}) * kMillisecond;
  config.connections = random.between(1, 4);
  config.seats = random.between(1, 8);
  config.token_budget = config.seats + random.among({0, 7, 40, 300});
  config.logit_budget = config.seats + random.among({0, 1, 9, 30});
  config.min_chunk = random.among({1, 5, 16});
  config.attention_parity = random.among({1, 50, 2000});
  config.max_length = random.among({33, 64, 100, 100, 200, 200, 200, 1100});
  config.vocab_size = random.among({3, 40, 1000});
  config.blocks = random.between(1, 3 * config.max_length / HL_BLOCK_TOKENS);
  config.prefix_caching = !random.one_in(5);
  config.speculates = !random.one_in(4);
  config.step_overhead = random.among({1, 4, 128, 10000}) * HL_TOKEN_TIME;
  config.decode_parity = random.among({50, 2000});
  config.slot = draw_shape(random, config);
  return config;
}

HlSchedulerConfig draw_crowded_config(Random& random) {
  HlSchedulerConfig config = draw_config(random);
  config.seats = random.among({40, 100, 400});
  config.token_budget = config.seats + random.among({100, 2000});
  config.logit_budget = config.seats + random.among({0, 100});
  config.step_target_ns = 100 * kMillisecond;
  config.max_length = 100;
  config.blocks = config.seats * random.between(2, 5);
  config.slot.request_credits = 2 * config.seats;
  config.slot.mask_slots = config.seats;
  config.slot.page_credits = 4 * config.seats;
  config.slot.command_ring_bytes = power_of_two_from(256 * config.seats);
  config.slot.event_ring_bytes = power_of_two_from(event_reserve(config) + 64 * config.seats);
  return config;
}

NodeShape draw_node_shape(Random& random) {
  HlSchedulerConfig config = draw_config(random);
  config.connections = 1;
  config.token_budget = config.seats + random.among({16, 40, 300});
  config.min_chunk = random.among({5, 16, 40});
  config.max_length = random.among({70, 100, 200});
  config.most_reserved_blocks = random.among({1, 3, 6, 12});
  const uint32_t most_blocks = 2 * config.max_length / HL_BLOCK_TOKENS;
  config.blocks = config.most_reserved_blocks + random.between(3, most_blocks);
  config.prefix_caching = !random.one_in(30);
  config.pull_timeout_ns = random.among({5, 30, 60}) * kMillisecond;
  config.slot = draw_shape(random, config);
  const uint32_t kv_words = random.among({1, 1, 1, 12});  // only large blocks are striped
  const uint64_t mover_timeout_ns = config.pull_timeout_ns * random.among({1, 1, 3});
  const uint32_t round_blocks = random.among({1, 3, 64});
  return {config, kv_words, mover_timeout_ns,
          round_blocks * kv_words * HL_BLOCK_TOKENS * kWordBytes};
}

uint32_t largest_part(const HlSlotShape& shape) {
  const uint64_t room =
      shape.command_ring_bytes - shape.request_credits * sizeof(HlCancel) - sizeof(HlPayload);
  return lesser(kMostPartWords, uint32_t(room / sizeof(uint32_t)));
}

Job draw_job(Random& random, const HlSchedulerConfig& config, const Job* earlier) {
  Job job;
  draw_prompt(random, config, earlier, job);
  const uint32_t room = longest_request(config) - uint32_t(job.prompt.size());
  job.max_tokens = lesser(room, random.among({0, 1, 3, 10, 20, 40, 70}));
  job.scores_prompt = random.one_in(6);
  job.tenant = {random.among({1, 1, 1, 2}), 7};
  job.is_short = random.one_in(8);
  if (!job.is_short) {
    job.account = random.among({0, 0, 1, 1, 2, random.below(1000)});
    job.priority = int32_t(random.among({0, 0, 0, 1, ~0u, 1u << 31}));
  }
  job.sampling.seed = random.below(3);  // few, so that twins generate the same blocks
  job.sampling.logprobs = int32_t(random.among({0, 0, 1, 4, HL_MAX_TOP_LOGPROBS + 1})) - 1;
  if (random.one_in(20)) job.sampling.min_tokens = random.below(job.prompt.size() + 10);
  job.stop_ids.resize(random.among({0, 0, 1, kMostStopIds}));
  for (uint32_t& id : job.stop_ids) id = random.below(config.vocab_size);
  job.biases.resize(random.among({0, 0, 0, 0, 1, kMostBiases}));
  for (HlBias& bias : job.biases) bias = {random.below(config.vocab_size), -1.5f};
  if (random.one_in(2)) {
    const uint32_t period = random.between(1, 6);
    repeat(job, period, random.among({3, 10, 100}));
    if (random.one_in(5)) job.sampling.min_tokens = job.prompt.size() + random.between(8, 30);
  }
  if (config.slot.mask_slots > 0 && random.one_in(3)) job.grammar = random.between(1, 3);
  if (random.one_in(10)) spoil(random, config, job);
  return job;
}

Job draw_kv_job(Random& random, const HlSchedulerConfig& config, const Job* earlier) {
  if (random.one_in(4)) return draw_job(random, config, earlier);
  Job job;
  job.tenant = {1, 7};
  if (earlier && !earlier->refusal && !random.one_in(3)) job.prompt = earlier->known_tokens();
  const uint32_t longest = longest_request(config);
  const uint32_t length = random.between(longest / 2, longest);
  while (job.prompt.size() < length) job.prompt.push_back(random.below(config.vocab_size));
  job.prompt.resize(length);
  job.max_tokens = lesser(longest - length, random.among({1, 1, 3, 20}));
  return job;
}

std::vector<Record> draw_nonsense(Random& random, const HlSchedulerConfig& config) {
  Job job = draw_job(random, config, nullptr);
  job.tenant = {0, 0xbad};
  const HlHandle handle{random.below(config.slot.request_credits), random.below(2)};
  std::vector<Record> records = encode(job, handle, largest_part(config.slot));
  if (random.one_in(3)) records.push_back(cancel_record(handle));

  Record& record = records[random.below(records.size())];
  const uint32_t at = random.below(record.size());
  const uint32_t word = random.among({0, 1, 17, record[at] + 1, record[at] - 1, 1u << 31, ~0u});
  // The first word is the kind and the size, and the channel sends no wrong size.
  record[at] = at == 0 ? (record[0] & 0xffff0000) | (word & 0xffff) : word;
  if (random.one_in(10)) records.erase(records.begin() + random.below(records.size()));
  return records;
}

}  // namespace hl::test
