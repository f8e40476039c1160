// Takes in a finished step: token events, new tokens, endings, and names for the blocks it filled.
#pragma once

#include "scheduler/drafting.h"
#include "scheduler/endings.h"
#include "scheduler/prefixes.h"

namespace hl {

// 0 for a row with no token, and for a request that is ending: that reports nothing more.
HL_FN uint32_t token_event_bytes(const State& s, uint32_t row) {
  const uint32_t seat = s.batch.row_seat[row];
  if (s.seats.ending[seat] || s.batch.chosen[row].token >= s.config.vocab_size) return 0;
  const uint32_t alternatives = alternative_count(s.seats.sampling[seat], s.config.vocab_size);
  return uint32_t(sizeof(HlToken) + alternatives * sizeof(HlLogprob));
}

HL_FN void put_token_event(const State& s, const Connection& to, uint64_t offset, uint32_t row,
                           uint32_t bytes) {
  const uint32_t seat = s.batch.row_seat[row];
  const HlToken event{{HL_RECORD_TOKEN, uint16_t(bytes), 0},
                      s.seats.handle[seat],
                      s.batch.predicted_position(row),
                      s.seats.cached_tokens[seat],
                      s.batch.chosen[row]};
  to.events.put(to.lease, offset, event, s.batch.alternatives[row]);
}

template <class Team>
HL_FN void fail_unusable_rows(Team& team, State& s) {
  const Batch& batch = s.batch;
  team.for_each(batch.sequences, [&](uint32_t sequence) {
    uint32_t& ending = s.seats.ending[batch.seat[sequence]];
    for (uint32_t i = 0; i < batch.row_count[sequence] && !ending; i++) {
      const uint32_t token = batch.chosen[batch.first_row[sequence] + i].token;
      if (token < s.config.vocab_size || token == kMaskMissed) continue;
      ending = token == kMaskEmpty ? HL_END_EMPTY_MASK : HL_END_NOT_FINITE;
    }
  });
}

// There is room: a connection that lacked it was paused, and has no rows.
template <class Team>
HL_FN void report_tokens(Team& team, State& s) {
  for (uint32_t index = 0; index < s.config.connections; index++) {
    Connection& connection = s.connections[index];
    if (connection.live_requests == 0) continue;
    const uint32_t total = team.scan(
        s.batch.logit_rows,
        [&](uint32_t row) {
          return s.seats.connection[s.batch.row_seat[row]] == index ? token_event_bytes(s, row) : 0;
        },
        [&](uint32_t row, uint32_t before, uint32_t bytes) {
          if (bytes) put_token_event(s, connection, connection.event_head + before, row, bytes);
        });
    team.once([&] {
      connection.event_head += total;
      connection.promised_bytes = 0;
    });
  }
}

// Returns whether the sequence's last row gave it a token.
HL_FN uint32_t advance(State& s, uint32_t sequence) {
  Seats& seats = s.seats;
  const Batch& batch = s.batch;
  const uint32_t seat = batch.seat[sequence], rows = batch.row_count[sequence];
  seats.computed[seat] += batch.token_count[sequence];
  if (seats.ending[seat]) return 0;

  seats.next_output[seat] += rows;
  const bool drew = seats.next_output[seat] > seats.length[seat];
  if (drew) {
    const uint32_t token = batch.chosen[batch.first_row[sequence] + rows - 1].token;
    if (token == kMaskMissed) {
      // Its logits are not kept, so the last token is computed again, as a decode.
      seats.computed[seat]--;
      seats.next_output[seat]--;
      seats.mask_is_late[seat] = true;
      return 0;
    }
    if (seats.masked_count > 0) seats.stop_awaiting_mask(seat);  // it may have been preempted
    seats.tokens[seat][seats.length[seat]++] = token;
    seats.guess[seat].follow(seats.tokens[seat], token);
    if (seats.stops_at(seat, token)) seats.ending[seat] = HL_END_STOP;
  }
  const uint32_t limit = seats.limit[seat];
  if (!seats.ending[seat] && seats.next_output[seat] == limit &&
      seats.computed[seat] + 1 >= limit) {
    seats.ending[seat] = HL_END_LENGTH;
  }
  return drew;
}

// Only blocks that the model has written to their end get here.
template <class Team>
HL_FN void publish_full_blocks(Team& team, State& s) {
  Seats& seats = s.seats;
  const auto full_blocks = [&](uint32_t seat) { return seats.computed[seat] / HL_BLOCK_TOKENS; };
  const uint32_t count =
      select(team, s.batch.seat, s.batch.sequences, s.selected,
             [&](uint32_t seat) { return full_blocks(seat) > seats.published_blocks[seat]; });
  if (count == 0) return;
  team.for_each(count, [&](uint32_t i) {
    const uint32_t seat = s.selected[i];
    HlName* const names = seats.names[seat];
    for (uint32_t& next = seats.known_names[seat]; next < full_blocks(seat); next++) {
      names[next] = name_block(s.config.name_key, next ? names[next - 1] : seats.tenant[seat],
                               seats.tokens[seat] + next * HL_BLOCK_TOKENS);
    }
  });
  team.once([&] {
    for (uint32_t i = 0; i < count; i++) {
      const uint32_t seat = s.selected[i];
      while (seats.published_blocks[seat] < full_blocks(seat)) publish_next_block(s, seat);
    }
    s.pool.announce();
  });
}

template <class Team>
HL_FN void apply_results(Team& team, State& s) {
  const uint32_t accepted = verify_drafts(team, s);
  fail_unusable_rows(team, s);
  report_tokens(team, s);
  const uint32_t generated =
      sum(team, s.batch.sequences, [&](uint32_t i) { return advance(s, i); });
  if (s.config.prefix_caching) publish_full_blocks(team, s);
  retire(team, s);
  team.once([&] {
    s.status.steps++;
    s.status.computed_tokens += s.batch.tokens;
    s.status.generated_tokens += accepted + generated;
  });
}

}  // namespace hl
