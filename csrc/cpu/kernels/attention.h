// Causal attention over the paged pool, for prefill and decode alike: its division into tasks.
#pragma once

#include <algorithm>

#include "cpu/kernels/query_tile.h"

namespace hl::cpu::HL_BUILD {

// With no more tiles than this for each thread, they are split by segment.
constexpr uint32_t kTilesPerThread = 4;

// Shared by the threads: each sequence's first task, then the partial results of split tiles.
struct AttentionPlan {
  uint32_t* first_task;
  uint32_t most_split_tokens;  // in all split tiles together
  float* partials;
  uint64_t bytes;

  AttentionPlan(void* memory, const HlKvShape& heads, const HlSchedulerConfig& config,
                uint32_t threads) {
    const AttentionShape shape(heads);
    Arena arena(memory);
    arena.carve(first_task, config.seats + 1);
    most_split_tokens = greater(threads * kTilesPerThread, heads.kv_heads * shape.tile_tokens);
    const uint64_t rows = uint64_t(most_split_tokens) * shape.group;
    arena.carve(partials,
                rows * ceil_div(config.max_length, kSegmentTokens) * shape.partial_stride);
    bytes = arena.used();
  }
};

// Gives each sequence `pieces(sequence)` tasks for each KV head, and calls
// body(task, thread, sequence, piece, kv_head) for all of them.
template <class Pieces, class Body>
void for_each_piece(const Step& step, const AttentionPlan& plan, Pieces pieces, Body body) {
  const uint32_t sequences = step.batch().sequences;
  uint32_t* const first = plan.first_task;
  first[0] = 0;
  for (uint32_t i = 0; i < sequences; i++)
    first[i + 1] = first[i] + pieces(i) * step.shape.kv_heads;
  step.pool.run_in_stretches(first[sequences], [&](uint32_t task, uint32_t thread) {
    const auto sequence = uint32_t(std::upper_bound(first, first + sequences, task) - first - 1);
    const uint32_t count = pieces(sequence), within = task - first[sequence];
    body(task, thread, sequence, within % count, within / count);
  });
}

inline void attend_by_tile(const Step& step, const HlOperation& op, const AttentionShape& shape,
                           const AttentionPlan& plan) {
  const auto tiles_of = [&](uint32_t sequence) {
    return ceil_div(step.batch().token_count[sequence], shape.tile_tokens);
  };
  for_each_piece(
      step, plan, tiles_of,
      [&](uint32_t, uint32_t thread, uint32_t sequence, uint32_t piece, uint32_t kv_head) {
        // The longest, which is a prompt's last, goes first.
        const QueryTile tile(step, op, thread, sequence, tiles_of(sequence) - 1 - piece, kv_head);
        tile.load_queries();
        tile.clear_totals();
        for (uint32_t segment = tile.first_segment(); segment < tile.end_segment(); segment++) {
          tile.attend(segment, tile.own_partials());
          tile.merge(tile.own_partials());
        }
        tile.write_output();
      });
}

// For a few sequences of one tile each, with at most `tokens` tokens in it.
inline void attend_by_segment(const Step& step, const HlOperation& op, const AttentionShape& shape,
                              const AttentionPlan& plan, uint32_t tokens) {
  const auto partials_of = [&](uint64_t task) {
    return Rows{plan.partials, shape.partial_stride}.from(task * tokens * shape.group);
  };
  const auto segments_of = [&](uint32_t sequence) {
    const Batch& batch = step.batch();
    const uint32_t position = batch.position[batch.first_token[sequence]];
    return ceil_div(position + batch.token_count[sequence], kSegmentTokens) -
           QueryTile::first_visible(op, position) / kSegmentTokens;
  };
  for_each_piece(
      step, plan, segments_of,
      [&](uint32_t task, uint32_t thread, uint32_t sequence, uint32_t piece, uint32_t kv_head) {
        const QueryTile tile(step, op, thread, sequence, 0, kv_head);
        tile.load_queries();
        tile.attend(tile.first_segment() + piece, partials_of(task));
      });
  const uint32_t kv_heads = step.shape.kv_heads;
  step.pool.run(step.batch().sequences * kv_heads, [&](uint32_t task, uint32_t thread) {
    const uint32_t sequence = task / kv_heads, kv_head = task % kv_heads;
    const uint32_t count = segments_of(sequence),
                   first = plan.first_task[sequence] + kv_head * count;
    const QueryTile tile(step, op, thread, sequence, 0, kv_head);
    tile.clear_totals();
    for (uint32_t piece = 0; piece < count; piece++) tile.merge(partials_of(first + piece));
    tile.write_output();
  });
}

inline void attention(const Step& step, const HlOperation& op) {
  const Batch& batch = step.batch();
  const AttentionShape shape(step.shape);
  const uint32_t threads = step.pool.threads(), tiles = batch.sequences * step.shape.kv_heads;
  const AttentionPlan plan(step.scratch, step.shape, step.scheduler.config, threads);
  const uint32_t tokens = *std::max_element(batch.token_count, batch.token_count + batch.sequences);
  const bool few_tiles = tokens <= shape.tile_tokens && tiles <= threads * kTilesPerThread &&
                         tiles * tokens <= plan.most_split_tokens;
  if (few_tiles &&
      *std::max_element(batch.position, batch.position + batch.tokens) >= kSegmentTokens) {
    attend_by_segment(step, op, shape, plan, tokens);
  } else {
    attend_by_tile(step, op, shape, plan);
  }
}

}  // namespace hl::cpu::HL_BUILD
