// Fills what the decodes leave of a step with chunks of prompts.
#pragma once

#include "scheduler/describe_token.h"
#include "scheduler/pulling.h"

namespace hl {

// The oldest request keeps one part in so many of a step's room for prompts, whoever's turn it is.
constexpr uint32_t kEldestsPart = 8;

struct Room {
  uint64_t work;
  uint32_t tokens, rows;
};

// What the batch may still take, if it is to leave `kept`.
HL_FN Room room_left(const State& s, uint64_t work_limit, Room kept) {
  return {work_limit - lesser(work_limit, s.pacer.planned_work + kept.work),
          s.config.token_budget - s.batch.tokens - kept.tokens,
          s.config.logit_budget - s.batch.logit_rows - kept.rows};
}

// The most tokens that a resident seat may add to the batch.
HL_FN uint32_t chunk_size(const State& s, uint32_t seat, Room room) {
  const Seats& seats = s.seats;
  const uint32_t least = s.batch.sequences == s.batch.decodes ? s.config.min_chunk : 1;
  uint32_t count = StepPacer::tokens_within(s.config, seats.computed[seat], room.work);
  count = lesser(greater(count, least), lesser(seats.uncomputed(seat), room.tokens));
  if (seats.logit_rows(seat, count) <= room.rows) return count;
  return seats.first_logit_position(seat) + room.rows - seats.computed[seat];
}

template <class Team>
HL_FN void add_chunk(Team& team, State& s, Turn turn, uint32_t count) {
  Batch& batch = s.batch;
  const uint32_t sequence = batch.sequences, seat = s.inbox.entries[turn.id].seat;
  team.once([&] {
    batch.seat[sequence] = seat;
    batch.first_token[sequence] = batch.tokens;
    batch.token_count[sequence] = count;
    batch.first_row[sequence] = batch.logit_rows;
    batch.row_count[sequence] = s.seats.logit_rows(seat, count);
    s.seats.planned_step[seat] = s.status.steps + 1;
    batch.sequences++;
    batch.tokens += count;
    batch.logit_rows += batch.row_count[sequence];
    s.pacer.planned_work += StepPacer::work(s.config, s.seats.computed[seat], count);
    charge_turn(s, turn, seat, count);
  });
  team.for_each(count, [&](uint32_t offset) { describe_token(s, sequence, offset); });
}

// The next request with a prompt to compute, made resident; `chosen` is tried first, if it is one.
// Where one has to wait for a seat or for blocks, `scope` narrows, so that no other takes what it
// waits for.
template <class Team>
HL_FN Turn next_prompt(Team& team, State& s, Scope& scope, Turn& chosen) {
  const Seats& seats = s.seats;
  for (;;) {  // each round narrows the scope, hands a seat back, or leaves one to its mover
    const Turn turn = chosen.id != kNone ? chosen : next_turn(team, s, scope);
    chosen.id = kNone;
    if (turn.id == kNone) return turn;
    const Entry& entry = s.inbox.entries[turn.id];
    if (entry.seat == kNone && !give_seat(team, s, turn.id)) {
      scope = Scope::kSeated;
    } else if (seats.resident(entry.seat)) {
      return turn;
    } else if (s.paused(entry.seat)) {
      hand_back(team, s, entry.seat);
    } else if (make_resident(team, s, entry.seat)) {
      team.once([&] { charge_turn(s, turn, entry.seat, 0); });
      if (!seats.awaits(entry.seat)) return turn;
    } else if (!hand_back_one_paused(team, s)) {
      scope = Scope::kResident;
    }
  }
}

template <class Team>
HL_FN void add_prompts(Team& team, State& s, Turn first) {
  const Batch& batch = s.batch;
  uint64_t work_limit =
      s.pacer.planned_work + s.pacer.prefill_budget(s.config, s.pacer.planned_work);
  const uint32_t elder = by_priority(s.config) ? eldest(team, s) : kNone;
  Room kept{};
  if (elder != kNone && wants_chunk(s, elder)) {
    const Room all = room_left(s, work_limit, {});
    kept = {all.work / kEldestsPart, ceil_div(all.tokens, kEldestsPart), 1};
  }
  for (Scope scope = Scope::kAll;;) {
    const Room room = room_left(s, work_limit, kept);
    const bool begun = batch.sequences > batch.decodes;
    if (room.tokens == 0 || (begun && room.work < s.config.attention_parity)) break;
    const Turn turn = next_prompt(team, s, scope, first);
    if (turn.id == kNone) break;
    const uint32_t seat = s.inbox.entries[turn.id].seat;
    const Room left = room_left(s, work_limit, seat == elder ? Room{} : kept);
    const uint32_t count = chunk_size(s, seat, left);
    if (count == 0) break;
    if (seat == elder) kept = {};
    add_chunk(team, s, turn, count);
    if (count < s.seats.uncomputed(seat)) break;
    if (kept.tokens > 0 && batch.decodes == 0) {
      // It has overtaken, and now waits for the step's end as a stream would.
      work_limit = s.pacer.prefill_budget(s.config, 1);
      kept.work = work_limit / kEldestsPart;
    }
  }
  if (kept.tokens == 0) return;
  const uint32_t count = chunk_size(s, elder, room_left(s, work_limit, {}));
  add_chunk(team, s, {s.seats.entry[elder], false}, count);
}

}  // namespace hl
