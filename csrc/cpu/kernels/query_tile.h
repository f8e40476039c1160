// Causal attention of some consecutive tokens' queries for one KV head, on one thread.
//
// The context is cut into segments at fixed absolute positions. Each segment's softmax is taken by
// itself, and segments are merged in rising order. So a query's result is the same whichever
// queries share its tile, and whether one thread or many took its segments.
#pragma once

#include "cpu/kernels/paged_kv.h"

namespace hl::cpu::HL_BUILD {

constexpr uint32_t kSegmentTokens = 256;
constexpr uint32_t kScoreStride = kSegmentTokens + kCacheLine / sizeof(float);
constexpr uint32_t kQueriesPerTile = 8 * kTileRows;

struct AttentionShape {
  uint32_t group;        // query heads for each KV head
  uint32_t tile_tokens;  // a tile is these tokens' queries for one KV head
  uint32_t width, padded_width;
  // A partial result is a row: the weighted values, then the peak score and the sum of weights.
  uint32_t partial_stride;

  explicit AttentionShape(const HlKvShape& shape)
      : group(shape.query_heads / shape.kv_heads),
        tile_tokens(greater(kQueriesPerTile / group, 1u)),
        width(shape.head_width),
        padded_width(uint32_t(KvLayout(shape).value_stride)),
        partial_stride(padded_width + kCacheLine / sizeof(float)) {}

  float& peak(float* partial) const { return partial[padded_width]; }
  float& mass(float* partial) const { return partial[padded_width + 1]; }
};

struct AttentionScratch {
  Rows queries, scores, partials, totals;
  uint64_t bytes;

  AttentionScratch(void* memory, const AttentionShape& shape) {
    Arena arena(memory);
    const auto carve = [&](uint32_t stride) {
      Rows rows{nullptr, stride};
      arena.carve(rows.first, uint64_t(shape.tile_tokens) * shape.group * stride);
      return rows;
    };
    queries = carve(shape.padded_width);
    scores = carve(kScoreStride);
    partials = carve(shape.partial_stride);
    totals = carve(shape.partial_stride);
    bytes = arena.used();
  }
};

class QueryTile {
 public:
  QueryTile(const Step& step, const HlOperation& op, uint32_t thread, uint32_t sequence,
            uint32_t tile, uint32_t kv_head)
      : step_(step),
        op_(op),
        shape_(step.shape),
        scratch_(step.thread_scratch(thread), shape_),
        seat_(step.batch().seat[sequence]),
        kv_head_(kv_head),
        first_token_(step.batch().first_token[sequence] + tile * shape_.tile_tokens),
        tokens_(lesser(shape_.tile_tokens,
                       step.batch().token_count[sequence] - tile * shape_.tile_tokens)),
        first_position_(step.batch().position[first_token_]) {}

  static uint32_t first_visible(const HlOperation& op, uint32_t position) {
    return op.window && position >= op.window ? position + 1 - op.window : 0;
  }

  uint32_t first_segment() const { return first_visible(op_, first_position_) / kSegmentTokens; }
  uint32_t end_segment() const { return ceil_div(first_position_ + tokens_, kSegmentTokens); }
  Rows own_partials() const { return scratch_.partials; }

  void load_queries() const {
    for (uint32_t row = 0; row < rows(); row++) {
      const float* const query = head_of(op_.input, row);
      for (uint32_t i = 0; i < shape_.width; i++) scratch_.queries[row][i] = query[i] * op_.scalar;
    }
  }

  void attend(uint32_t segment, Rows partials) const {
    const KvSpan span = span_of(kv_head_, segment);
    const uint32_t panels = ceil_div(span.tokens, kPanelWidth);
    multiply(scratch_.queries, rows(), Keys{span}, panels, scratch_.scores);
    for (uint32_t row = 0; row < rows(); row++) {
      weigh(row, segment * kSegmentTokens, panels * kPanelWidth, partials[row]);
    }
    multiply(scratch_.scores, rows(), Values{span, span_after(segment)},
             ceil_div(shape_.width, kPanelWidth), partials);
  }

  void clear_totals() const {
    for (uint32_t row = 0; row < rows(); row++) shape_.mass(scratch_.totals[row]) = 0;
  }

  void merge(Rows partials) const {
    for (uint32_t row = 0; row < rows(); row++) merge_row(scratch_.totals[row], partials[row]);
  }

  void write_output() const {
    for (uint32_t row = 0; row < rows(); row++) {
      float* const total = scratch_.totals[row];
      float* const out = head_of(op_.output, row);
      const float scale = 1.0f / shape_.mass(total);
      for (uint32_t i = 0; i < shape_.width; i++) out[i] = total[i] * scale;
    }
  }

 private:
  uint32_t rows() const { return tokens_ * shape_.group; }

  KvSpan span_of(uint32_t kv_head, uint32_t segment) const {
    const KvLayout layout(step_.shape);
    const uint32_t start = segment * kSegmentTokens;
    return {step_.kv + layout.head_at(op_.layer, kv_head),
            step_.scheduler.seats.blocks[seat_] + start / HL_BLOCK_TOKENS,
            lesser(kSegmentTokens, first_position_ + tokens_ - start), shape_.width, layout};
  }

  // What this thread most likely reads next.
  KvSpan span_after(uint32_t segment) const {
    if (segment + 1 < end_segment()) return span_of(kv_head_, segment + 1);
    return span_of(lesser(kv_head_ + 1, step_.shape.kv_heads - 1), first_segment());
  }

  float* head_of(const HlBuffer& buffer, uint32_t row) const {
    const uint32_t head = kv_head_ * shape_.group + row % shape_.group;
    return step_.rows(buffer)[first_token_ + row / shape_.group] + head * shape_.width;
  }

  // Turns a row's scores into weights, which are exactly 0 for the tokens that it may not see.
  void weigh(uint32_t row, uint32_t start, uint32_t count, float* partial) const {
    float* const scores = scratch_.scores[row];
    const uint32_t position = first_position_ + row / shape_.group;
    const auto within = [&](uint32_t at) { return lesser(greater(at, start) - start, count); };
    const uint32_t from = within(first_visible(op_, position)), to = within(position + 1);
    if (from == to) {
      fill(scores, 0, count, 0);
      shape_.mass(partial) = 0;
      return;
    }
    fill(scores, 0, from, -INFINITY);
    fill(scores, to, count, -INFINITY);
    shape_.peak(partial) = largest(scores, count);
    shape_.mass(partial) = exponentiate(scores, scores, count, shape_.peak(partial), 1);
  }

  void merge_row(float* total, float* partial) const {
    if (shape_.mass(partial) == 0) return;
    if (shape_.mass(total) == 0) {
      memcpy(total, partial, shape_.partial_stride * sizeof(float));
      return;
    }
    const float peak = greater(shape_.peak(total), shape_.peak(partial));
    const Floats kept = exponential(broadcast(shape_.peak(total) - peak));
    const Floats added = exponential(broadcast(shape_.peak(partial) - peak));
    for (uint32_t i = 0; i < shape_.width; i += kLanes) {
      store(total + i, multiply_add(load(total + i), kept, load(partial + i) * added));
    }
    shape_.mass(total) = shape_.mass(total) * kept[0] + shape_.mass(partial) * added[0];
    shape_.peak(total) = peak;
  }

  const Step& step_;
  const HlOperation& op_;
  const AttentionShape shape_;
  const AttentionScratch scratch_;
  const uint32_t seat_, kv_head_, first_token_, tokens_, first_position_;
};

}  // namespace hl::cpu::HL_BUILD
