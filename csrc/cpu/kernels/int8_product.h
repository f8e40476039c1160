// The product of rows that are quantised to 16 bits with int8 panels.
//
// A group's sum is exact, and each output adds its groups in rising order, whatever the tile's
// shape. That is why a token's result does not depend on what it was batched with.
#pragma once

#include "cpu/kernels/float_format.h"
#include "cpu/kernels/int8_simd.h"

namespace hl::cpu::HL_BUILD {

constexpr Int8Layout kInt8(kLanes);

// One group of a quantised row.
struct __attribute__((may_alias)) RowGroup {
  int32_t pairs[HL_INT8_GROUP / 2];
  float scale;
};

// A tile reads one panel, or takes turns between two: memory serves two streams faster than one.
struct Int8Tile {
  const uint8_t* weights;
  uint32_t groups;
  uint32_t second;         // how many panels later the other one is, or 0
  uint64_t lead;           // from a stream's start to its first prefetch
  uint64_t prefetch_step;  // for each group
};

// Adds one group's products to `out`, and prefetches a group's worth of bytes from `ahead`.
template <uint32_t R, bool Vnni>
HL_INLINE void add_group(Rows left, uint64_t index, const uint8_t* weights, const uint8_t* ahead,
                         Rows out) {
  constexpr uint32_t kLinePairs = kCacheLine / kInt8.pair_bytes;
  const auto group = [&](uint32_t r) { return reinterpret_cast<const RowGroup*>(left[r]) + index; };
  Integers low[R] = {}, high[R] = {};
  HL_UNROLL_LINES for (uint64_t line = 0; line < HL_INT8_GROUP / 2 / kLinePairs; line++) {
    __builtin_prefetch(ahead + line * kCacheLine);
    HL_UNROLL for (uint64_t i = 0; i < kLinePairs; i++) {
      const uint64_t k = line * kLinePairs + i;
      const uint8_t* const at = weights + kInt8.values_at + k * kInt8.pair_bytes;
      const Pairs first = load_pairs(at), second = load_pairs(at + sizeof(BytePairs));
      HL_UNROLL for (uint32_t r = 0; r < R; r++) {
        low[r] = add_products_by<Vnni>(low[r], first, group(r)->pairs[k]);
        high[r] = add_products_by<Vnni>(high[r], second, group(r)->pairs[k]);
      }
    }
  }
  __builtin_prefetch(ahead + kInt8.group_bytes - kInt8.values_at);
  const PanelRow scales = load_panel_row<HL_BF16>(reinterpret_cast<const uint16_t*>(weights));
  HL_UNROLL for (uint32_t r = 0; r < R; r++) {
    const Floats row_scale = broadcast(group(r)->scale);
    const auto add = [&](float* to, Integers sum, Floats scale) {
      store(to, multiply_add(__builtin_convertvector(sum, Floats) * scale, row_scale, load(to)));
    };
    add(out[r], low[r], scales.low);
    add(out[r] + kLanes, high[r], scales.high);
  }
}

template <uint32_t R, bool Vnni>
__attribute__((noinline)) void multiply_int8_tile(Rows left, Int8Tile tile, Rows out) {
  const uint32_t paired = tile.second > 0;
  const uint64_t apart = uint64_t(tile.second) * tile.groups * kInt8.group_bytes;
  alignas(kCacheLine) float sums[2][R][kPanelWidth] = {};
  for (uint64_t turn = 0; turn < tile.groups << paired; turn++) {
    const uint64_t group = turn >> paired, stream = turn & paired;
    const uint8_t* const start = tile.weights + stream * apart;
    add_group<R, Vnni>(left, group, start + group * kInt8.group_bytes,
                       start + tile.lead + group * tile.prefetch_step,
                       {sums[stream][0], kPanelWidth});
  }
  for (uint32_t stream = 0; stream <= paired; stream++) {
    HL_UNROLL for (uint32_t r = 0; r < R; r++) {
      float* const to = out[r] + stream * tile.second * kPanelWidth;
      store(to, load(sums[stream][r]));
      store(to + kLanes, load(sums[stream][r] + kLanes));
    }
  }
}

template <uint32_t R = kTileRows>
HL_INLINE auto int8_tile_function(uint32_t rows) {
  if constexpr (R > 1) {
    if (rows < R) return int8_tile_function<R - 1>(rows);
  }
  return has_vnni() ? &multiply_int8_tile<R, kMayUseVnni> : &multiply_int8_tile<R, false>;
}

// out = left @ panels, where the rows of `left` are RowGroups. Writes whole panels.
inline void multiply_int8(Rows left, uint32_t rows, const uint8_t* weights, uint32_t groups,
                          uint32_t panels, Rows out) {
  const uint64_t panel_bytes = uint64_t(groups) * kInt8.group_bytes;
  if (rows <= kTileRows) {
    // Only a row or two wait for memory. A lone stream needs the longer lead.
    const uint32_t half = rows <= 2 ? ceil_div(panels, 2u) : panels;
    const uint64_t lead = rows <= 2 ? 1024 : 2048;
    for (uint32_t panel = 0; panel < half; panel++) {
      const Int8Tile tile{weights + panel * panel_bytes, groups, panel + half < panels ? half : 0,
                          lead, kInt8.group_bytes};
      int8_tile_function(rows)(left, tile, out.from(0, panel * kPanelWidth));
    }
    return;
  }
  // Even passes, each of which prefetches its share of the next panel.
  const uint32_t passes = ceil_div(rows, kTileRows), least = rows / passes, longer = rows % passes;
  const uint64_t step = kInt8.group_bytes / passes;
  for (uint32_t panel = 0; panel < panels; panel++, weights += panel_bytes) {
    for (uint32_t pass = 0, row = 0; pass < passes; pass++) {
      const uint32_t count = least + (pass < longer);
      const Int8Tile tile{weights, groups, 0, panel_bytes + pass * step * groups, step};
      int8_tile_function(count)(left.from(row), tile, out.from(row, panel * kPanelWidth));
      row += count;
    }
  }
}

}  // namespace hl::cpu::HL_BUILD
