// The product of rows of floats with panels, which serves the matmul and both halves of attention.
//
// Each output is one chain of multiply-adds over the inputs in rising order, whatever the tile's
// shape. That is why a token's result does not depend on what it was batched with.
//
// A source describes the right-hand side as `runs()` stretches of inputs. `open<P>(run, place)`
// gives a cursor over P panels for one of them, with `first`, `count`, `load(k, panel)` and
// `prefetch(k)`. Only its first `kPrefetchingPasses` passes over a panel need to prefetch.
#pragma once

#include "cpu/kernels/math.h"
#include "cpu/step.h"

namespace hl::cpu::HL_BUILD {

constexpr uint32_t kPanelWidth = 2 * kLanes;
static_assert(HL_CPU_ROW_ALIGNMENT % kPanelWidth == 0);

// Without a fused multiply-add, each product needs a register of its own.
constexpr uint32_t kTileRows = kFusesMultiplyAdd || kHas32Registers ? 6 : 4;

// As many as keep the sums in registers.
constexpr uint32_t tile_panels(uint32_t rows) {
  return kHas32Registers ? (rows <= 2 ? 4 : 2) : (rows == 1 ? 4 : 2 * rows <= kTileRows ? 2 : 1);
}

struct PanelRow {
  Floats low, high;
};

// A tile's first panel, and which of the passes over that panel it is.
struct Place {
  uint32_t panel, pass, passes;
};

template <uint32_t R, uint32_t P, bool Prefetches, class Source>
__attribute__((noinline)) void multiply_tile(Rows left, const Source& source, Place place, Rows out,
                                             bool resume) {
  Floats low[R][P], high[R][P];
  HL_UNROLL for (uint32_t r = 0; r < R; r++) {
    HL_UNROLL for (uint32_t p = 0; p < P; p++) {
      low[r][p] = resume ? load(out[r] + p * kPanelWidth) : Floats{};
      high[r][p] = resume ? load(out[r] + p * kPanelWidth + kLanes) : Floats{};
    }
  }
  for (uint32_t run = 0; run < source.runs(); run++) {
    const auto cursor = source.template open<P>(run, place);
    const Rows inputs = left.from(0, cursor.first);
    _Pragma("GCC unroll 4") for (uint64_t k = 0; k < cursor.count; k++) {
      if constexpr (Prefetches) cursor.prefetch(k);
      HL_UNROLL for (uint32_t p = 0; p < P; p++) {
        // Each panel loads the inputs again, because no registers are left to keep them in.
        if constexpr (!kHas32Registers && R == 3 && P == 2) asm("" ::: "memory");
        const PanelRow right = cursor.load(k, p);
        HL_UNROLL for (uint32_t r = 0; r < R; r++) {
          const Floats input = broadcast(inputs[r][k]);
          low[r][p] = multiply_add(input, right.low, low[r][p]);
          high[r][p] = multiply_add(input, right.high, high[r][p]);
        }
      }
    }
  }
  HL_UNROLL for (uint32_t r = 0; r < R; r++) {
    HL_UNROLL for (uint32_t p = 0; p < P; p++) {
      store(out[r] + p * kPanelWidth, low[r][p]);
      store(out[r] + p * kPanelWidth + kLanes, high[r][p]);
    }
  }
}

// Finds the instantiation for a tile of `rows` by `panels`.
template <class Source, uint32_t R = kTileRows, uint32_t P = tile_panels(R)>
HL_INLINE auto tile_function(uint32_t rows, uint32_t panels, uint32_t pass) {
  if constexpr (R > 1) {
    if (rows < R) return tile_function<Source, R - 1>(rows, panels, pass);
  }
  if constexpr (P > 1) {
    if (panels < P) return tile_function<Source, R, P / 2>(rows, panels, pass);
  }
  // Prefetching costs a tenth of a full tile's speed when the core's other thread is busy.
  if constexpr (R + 1 >= kTileRows) {
    if (pass >= Source::kPrefetchingPasses) return &multiply_tile<R, P, false, Source>;
  }
  return &multiply_tile<R, P, true, Source>;
}

// out = left @ source, or continues the sums in `out` if `resume`. Writes whole panels.
template <class Source>
void multiply(Rows left, uint32_t rows, const Source& source, uint32_t panels, Rows out,
              bool resume = false) {
  // Even passes: 8 rows are 4 and 4, because a tile of 2 could not keep the multipliers busy.
  const uint32_t passes = ceil_div(rows, kTileRows), least = rows / passes, longer = rows % passes;
  uint32_t width = tile_panels(ceil_div(rows, passes));
  for (uint32_t panel = 0; panel < panels; panel += width) {
    while (width > panels - panel) width /= 2;
    for (uint32_t pass = 0, row = 0; pass < passes; pass++) {
      const uint32_t count = least + (pass < longer);
      tile_function<Source>(count, width, pass)(left.from(row), source, {panel, pass, passes},
                                                out.from(row, panel * kPanelWidth), resume);
      row += count;
    }
  }
}

}  // namespace hl::cpu::HL_BUILD
