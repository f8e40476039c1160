// Carves the scheduler's arrays out of one zeroed range that is set aside before launch.
#pragma once

#include "ring/portable.h"

namespace hl {

constexpr uint32_t kNone = ~0u;
constexpr uint32_t kCacheLine = 64;

// One row of `T` for each seat.
template <class T>
struct Table {
  T* first;
  uint64_t stride;

  HL_FN T* operator[](uint32_t row) const { return first + row * stride; }
};

class Arena {
 public:
  // With no memory it only measures.
  HL_FN explicit Arena(void* memory) : base_(reinterpret_cast<uint64_t>(memory)) {}

  template <class T>
  HL_FN void carve(T*& array, uint64_t count) {
    array = reinterpret_cast<T*>(base_ + used_);
    used_ += round_up<uint64_t>(count * sizeof(T), kCacheLine);
  }

  // Rows are an odd number of cache lines apart, so that a column spreads over all cache sets.
  template <class T>
  HL_FN void carve(Table<T>& table, uint32_t rows, uint32_t columns) {
    const uint64_t lines = ceil_div<uint64_t>(columns * sizeof(T), kCacheLine) | 1;
    table.stride = lines * kCacheLine / sizeof(T);
    carve(table.first, rows * table.stride);
  }

  HL_FN uint64_t used() const { return used_; }

 private:
  uint64_t base_;
  uint64_t used_ = 0;
};

}  // namespace hl
