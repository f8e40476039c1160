// Where a weight lies in its panel, and where a key or value lies in the KV pool.
#pragma once

#include "cpu/launch.h"

namespace hl::cpu {

// A 32-bit lane of a bf16 panel holds one output of each half, so that a shift and a mask widen it.
constexpr uint32_t place_in_panel(uint32_t dtype, uint32_t lanes, uint32_t output) {
  return dtype == HL_BF16 ? output % lanes * 2 + output / lanes : output;
}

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
