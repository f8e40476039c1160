// The scheduler's team on a GPU: the threads of one block. scheduler/team.h has the contract.
#pragma once

#include "scheduler/team.h"

namespace hl {

class BlockTeam {
 public:
  static constexpr uint32_t kThreads = 256;
  static constexpr uint32_t kWarpSize = 32;
  static constexpr uint32_t kWarps = kThreads / kWarpSize;

  // `shared` is kWarps words of the block's shared memory.
  HL_FN explicit BlockTeam(uint32_t* shared) : shared_(shared) {}

  template <class Body>
  HL_FN void for_each(uint32_t count, Body body) {
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += kThreads) body(i);
    __syncthreads();
  }

  template <class Value, class Use>
  HL_FN uint32_t scan(uint32_t count, Value value, Use use) {
    const uint32_t lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    uint32_t total = 0;
    __syncthreads();
    for (uint32_t first = 0; first < count; first += kThreads) {
      const uint32_t i = first + threadIdx.x;
      const uint32_t mine = i < count ? value(i) : 0;
      uint32_t through_mine = mine;
      for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
        const uint32_t lower = __shfl_up_sync(~0u, through_mine, distance);
        if (lane >= distance) through_mine += lower;
      }
      if (lane == kWarpSize - 1) shared_[warp] = through_mine;
      __syncthreads();
      uint32_t before = through_mine - mine;
      for (uint32_t other = 0; other < kWarps; other++) {
        if (other == warp) before += total;
        total += shared_[other];
      }
      if (i < count) use(i, before, mine);
      __syncthreads();
    }
    return total;
  }

  template <class RankOf>
  HL_FN uint32_t least(uint32_t count, RankOf rank_of) {
    Leader leader = Leader::none();
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += kThreads) leader.meet(rank_of(i), i);
    return best_of_all(leader);
  }

  HL_FN void add(uint64_t& word, uint64_t amount) {
    atomicAdd(reinterpret_cast<unsigned long long*>(&word),
              static_cast<unsigned long long>(amount));
  }

  template <class Body>
  HL_FN void once(Body body) {
    for_each(1, [&](uint32_t) { body(); });
  }

  template <class Body>
  HL_FN uint32_t decide(Body body) {
    once([&] { shared_[0] = body(); });
    return shared_[0];
  }

 private:
  HL_FN static uint32_t best_of_all(Leader leader) {
    __shared__ Leader of_warps[kWarps];
#pragma unroll 1
    for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
      leader.merge({{__shfl_xor_sync(~0u, leader.rank.major, distance),
                     __shfl_xor_sync(~0u, leader.rank.minor, distance)},
                    __shfl_xor_sync(~0u, leader.index, distance)});
    }
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = leader;
    __syncthreads();
#pragma unroll 1
    for (uint32_t warp = 0; warp < kWarps; warp++) leader.merge(of_warps[warp]);
    return leader.index;
  }

  uint32_t* shared_;
};

}  // namespace hl
