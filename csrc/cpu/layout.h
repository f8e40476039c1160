// Where a weight lies in its panel, and where a key or value lies in the KV pool.
#pragma once

#include "cpu/launch.h"

namespace hl::cpu {

// A 32-bit lane of a bf16 panel holds one output of each half, so that a shift and a mask widen it.
constexpr uint32_t place_in_panel(uint32_t dtype, uint32_t lanes, uint32_t output) {
  return dtype == HL_BF16 ? output % lanes * 2 + output / lanes : output;
}

// An int8 panel is a run of groups. A group has each output's scale, as a row of a bf16 panel, and
// then its weights as [pair of inputs][output][2].
struct Int8Layout {
  uint32_t pair_bytes, values_at, group_bytes;

  explicit constexpr Int8Layout(uint32_t lanes)
      : pair_bytes(2 * lanes * 2),
        values_at(2 * lanes * sizeof(uint16_t)),
        group_bytes(values_at + HL_INT8_GROUP / 2 * pair_bytes) {}

  constexpr uint64_t panel_bytes(uint32_t inputs) const {
    return uint64_t(ceil_div<uint32_t>(inputs, HL_INT8_GROUP)) * group_bytes;
  }

  // Within a group.
  constexpr uint32_t value_at(uint32_t input, uint32_t output) const {
    return values_at + input / 2 * pair_bytes + output * 2 + input % 2;
  }
};

// A block is [layer][KV head][keys, values] in float16, counted here in elements. Keys are
// [dimension][token] and values [token][dimension]: each is then a panel for its own product.
struct KvLayout {
  uint64_t value_stride, values_at, head_size, layer_size, block_size;

  explicit constexpr KvLayout(const HlKvShape& shape)
      : value_stride(round_up<uint32_t>(shape.head_width, HL_CPU_ROW_ALIGNMENT)),
        values_at(shape.head_width * HL_BLOCK_TOKENS),
        head_size(values_at + value_stride * HL_BLOCK_TOKENS),
        layer_size(head_size * shape.kv_heads),
        block_size(layer_size * shape.layers) {}

  constexpr uint64_t head_at(uint32_t layer, uint32_t head) const {
    return layer * layer_size + head * head_size;
  }
};

}  // namespace hl::cpu
