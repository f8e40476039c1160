#include "rig.h"
#include "scheduler/drafting.h"

namespace hl::test {
namespace {

HlSchedulerConfig speculating(uint32_t seats = 4) {
  HlSchedulerConfig config = roomy_config();
  config.speculates = 1;
  config.step_overhead = 4 * HL_TOKEN_TIME;
  config.decode_parity = 100000;
  config.seats = config.slot.request_credits = seats;
  config.slot.page_credits = 4 * seats + 16;
  config.slot.event_ring_bytes = 65536;
  config.logit_budget = 256;
  config.blocks = 512;
  return config;
}

// Seats that a case fills with tokens itself, each of them a decode of the batch.
struct Contexts {
  Contexts(uint32_t count, uint32_t max_length) {
    s.config = speculating(count);
    s.config.max_length = max_length;
    memory.resize(workspace_bytes(s.config) / kWordBytes);
    Arena arena(memory.data());
    s.carve(arena);
    std::iota(s.batch.seat, s.batch.seat + count, 0);
  }

  void fill(uint32_t seat, const Tokens& tokens) {
    std::copy(tokens.begin(), tokens.end(), s.seats.tokens[seat]);
    s.seats.length[seat] = uint32_t(tokens.size());
    s.seats.limit[seat] = s.config.max_length;
    s.seats.guess[seat] = {};
  }

  void look_up() {
    SerialTeam team;
    look_up_guesses(team, s, s.config.seats, [](uint32_t) { return true; });
    s.status.steps++;
  }

  State s{};
  std::vector<uint64_t> memory;
};

Guess by_brute_force(const Tokens& tokens) {
  Guess best;
  for (uint32_t source = 1; source < tokens.size(); source++) {
    const auto before = std::make_reverse_iterator(tokens.begin() + source);
    const auto matched =
        uint32_t(std::mismatch(before, tokens.rend(), tokens.rbegin()).first - before);
    if (lesser(matched, Guess::kLongestMatch) < best.matched) continue;
    best = {source, lesser(matched, Guess::kLongestMatch)};
  }
  return best;
}

// Per stream, for streams that repeat themselves but for one token in `slip_odds`.
double drafted_per_step(uint32_t streams, uint32_t slip_odds) {
  Rig rig(speculating(streams));
  std::vector<Job> jobs;
  for (uint32_t i = 0; i < streams; i++)
    jobs.push_back(counting(i, 4, 4096 / greater(streams, 16u)));
  for (Job& job : jobs) {
    repeat(job, 5, slip_odds);
    rig.a.submit(job);
  }
  uint64_t tokens = 0;
  for (const Job& job : jobs) {
    rig.finish(job);
    tokens += job.generated.size();
  }
  CHECK_EQ(rig.s.status.generated_tokens, tokens);
  const uint64_t decodes = tokens - streams - rig.s.load.accepted_tokens;
  CHECK_EQ(rig.s.status.computed_tokens, 4 * streams + decodes + rig.s.load.draft_tokens);
  return double(rig.s.load.draft_tokens) / double(decodes);
}

}  // namespace

TEST(a_guess_is_the_latest_of_the_longest_matches) {
  Contexts contexts(8, 400);
  Random random(0);
  for (int round = 0; round < 40; round++) {
    std::vector<Tokens> texts(8);
    for (uint32_t seat = 0; seat < 8; seat++) {
      const uint32_t vocabulary = random.among({1, 2, 5, 300});
      texts[seat].resize(random.among({1, 2, 64, 65, 66, 129, random.between(1, 400)}));
      for (uint32_t& token : texts[seat]) token = random.below(vocabulary);
      contexts.fill(seat, texts[seat]);
    }
    contexts.look_up();
    for (uint32_t seat = 0; seat < 8; seat++) {
      const Guess found = contexts.s.seats.guess[seat], expected = by_brute_force(texts[seat]);
      CHECK_EQ(found.matched, expected.matched);
      if (found.matched > 0) CHECK_EQ(found.source, expected.source);
    }
  }
}

TEST(contexts_that_one_step_cannot_search_take_turns) {
  constexpr uint32_t kLength = Stripe::kMostInAStep * Stripe::kTokens + 1000;
  Contexts contexts(2, kLength);
  Tokens tokens = counting(0, kLength).prompt;
  tokens.back() = 0;  // too far back to be found
  contexts.fill(0, tokens);
  tokens.back() = 2000;
  contexts.fill(1, tokens);
  const Guess* const guesses = contexts.s.seats.guess;
  contexts.look_up();
  CHECK(guesses[0].matched == 0 && guesses[1].matched == 0);
  contexts.look_up();
  CHECK(guesses[0].matched == 0 && guesses[1].matched == 1 && guesses[1].source == 2001);
}

TEST(drafts_shrink_with_the_acceptance_rate_and_the_load_down_to_nothing) {
  const double alone = drafted_per_step(1, 1000), among_eight = drafted_per_step(8, 1000);
  CHECK(alone > 4 && alone > 1.5 * among_eight && among_eight > 1);
  CHECK(drafted_per_step(1, 4) < alone / 2);
  CHECK(drafted_per_step(100, 1000) == 0);
}

TEST(a_request_that_has_stopped_drafting_starts_again_when_its_guesses_hold) {
  Contexts contexts(1, 100);
  contexts.fill(0, {7, 7});
  const auto draft_after = [&](uint32_t token, int times) {
    Guess& guess = contexts.s.seats.guess[0];
    for (contexts.look_up(); times > 0; times--, contexts.look_up()) {
      guess.follow(contexts.s.seats.tokens[0], token);
      guess.matched = 0;
    }
    return draft_length(contexts.s, 0, 1);
  };
  CHECK(draft_after(7, 20) > 0);
  CHECK_EQ(draft_after(8, 40), 0);
  CHECK(draft_after(7, 3) > 0);
}

}  // namespace hl::test
