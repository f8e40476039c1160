// The operations that treat each row by itself.
#pragma once

#include "cpu/kernels/matmul.h"

namespace hl::cpu::HL_BUILD {

// A few rows are not worth waking another thread for.
template <class Body>
void for_each_row(const Step& step, uint32_t rows, Body body) {
  constexpr uint32_t kRowsPerTask = 16;
  step.pool.run_in_stretches(ceil_div(rows, kRowsPerTask), [&](uint32_t task, uint32_t) {
    const uint32_t end = lesser((task + 1) * kRowsPerTask, rows);
    for (uint32_t row = task * kRowsPerTask; row < end; row++) body(row);
  });
}

// The table is packed like any matrix, so that a tied head shares it.
inline void embed(const Step& step, const HlOperation& op) {
  const PackedMatrix table{step.weights + op.weight, op.dtype, op.output.width};
  for_each_row(step, step.batch().tokens, [&](uint32_t row) {
    const uint32_t token = step.batch().token_id[row];
    float* const out = step.rows(op.output)[row];
    with_format(table.dtype, [&](auto format) {
      format.read_output(table.panel(token / kPanelWidth), token % kPanelWidth, table.inputs, out);
    });
    for (uint32_t i = 0; i < op.output.width; i++) out[i] *= op.scalar;
  });
}

inline void rms_norm(const Step& step, const HlOperation& op) {
  for_each_row(step, step.row_count(op), [&](uint32_t row) {
    rms_normalise(step.rows(op.input)[row], step.vector(op.weight), step.rows(op.output)[row],
                  op.input.width, op.scalar);
  });
}

inline void gather_logit_rows(const Step& step, const HlOperation& op) {
  for_each_row(step, step.batch().logit_rows, [&](uint32_t row) {
    memcpy(step.rows(op.output)[row], step.rows(op.input)[step.batch().row_token[row]],
           op.input.width * sizeof(float));
  });
}

inline void rope_angles(const Step& step, const HlOperation& op) {
  const uint32_t half = op.output.width / 2;
  for_each_row(step, step.batch().tokens, [&](uint32_t row) {
    float* const out = step.rows(op.output)[row];
    for (uint32_t i = 0; i < half; i++) {
      const float angle = float(step.batch().position[row]) * step.vector(op.weight)[i];
      out[i] = std::cos(angle) * op.scalar;
      out[half + i] = std::sin(angle) * op.scalar;
    }
  });
}

inline void rotate_head(float* __restrict head, const float* __restrict angles, uint32_t width,
                        const float* norm, float epsilon) {
  if (norm) rms_normalise(head, norm, head, width, epsilon);
  const uint64_t half = width / 2;
  for (uint64_t i = 0; i < half; i++) {
    const float first = head[i], second = head[half + i];
    head[i] = first * angles[i] - second * angles[half + i];
    head[half + i] = second * angles[i] + first * angles[half + i];
  }
}

// Stores only finite numbers, because attention multiplies the values that a query may not see by
// zero. Writes whole vectors, and returns whether the head was finite to begin with.
inline bool round_for_pool(const float* head, uint32_t width, uint16_t* rounded) {
  constexpr float kLargest = 65504;
  float padded[HL_CPU_MAX_HEAD_WIDTH];
  if (width % kLanes != 0) {
    fill(padded, width, round_up(width, kLanes), 0);
    head = static_cast<float*>(memcpy(padded, head, width * sizeof(float)));
  }
  Floats zero_if_finite{};
  for (uint32_t i = 0; i < width; i += kLanes) {
    zero_if_finite += load(head + i) * 0.0f;
    // A comparison with NaN is false, so NaN becomes the bound too.
    const Floats below = smaller(load(head + i), broadcast(kLargest));
    store(rounded + i, narrow(larger(below, broadcast(-kLargest))));
  }
  return sum_lanes(zero_if_finite) == 0;
}

// `input` is the angles, and `output` the row of queries, keys and values.
inline void rope_kv_write(const Step& step, const HlOperation& op) {
  constexpr uint16_t kHalfNan = 0x7e00;
  const KvLayout layout(step.shape);
  const uint32_t width = step.shape.head_width, kv_heads = step.shape.kv_heads;
  for_each_row(step, step.batch().tokens, [&](uint32_t row) {
    const float* const angles = step.rows(op.input)[row];
    float* head = step.rows(op.output)[row];
    for (uint32_t h = 0; h < step.shape.query_heads; h++, head += width) {
      rotate_head(head, angles, width, step.vector(op.weight), op.scalar);
    }
    uint16_t* const block = step.kv + step.batch().kv_block[row] * layout.block_size;
    const uint32_t place = step.batch().position[row] % HL_BLOCK_TOKENS;
    for (uint32_t h = 0; h < kv_heads; h++, head += width) {
      uint16_t* const stored = block + layout.head_at(op.layer, h);
      uint16_t* const value = stored + layout.values_at + place * layout.value_stride;
      uint16_t key[HL_CPU_MAX_HEAD_WIDTH];
      rotate_head(head, angles, width, step.vector(op.second), op.scalar);
      const bool key_finite = round_for_pool(head, width, key);
      const bool value_finite = round_for_pool(head + kv_heads * width, width, value);
      // Masking overwrites a score, so a NaN key fails just the queries that see this token.
      if (!key_finite || !value_finite) key[0] = kHalfNan;
      for (uint32_t i = 0; i < width; i++) stored[i * HL_BLOCK_TOKENS + place] = key[i];
    }
  });
}

}  // namespace hl::cpu::HL_BUILD
