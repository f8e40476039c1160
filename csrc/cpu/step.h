// What a kernel works on, and the entry points of one build of the kernels.
#pragma once

#include "cpu/layout.h"
#include "cpu/thread_pool.h"
#include "scheduler/state.h"

namespace hl::cpu {

struct Rows {
  float* first;
  uint64_t stride;

  float* operator[](uint64_t row) const { return first + row * stride; }
  Rows from(uint64_t row, uint64_t column = 0) const { return {(*this)[row] + column, stride}; }
};

// Memory that a build of the kernels needs beside the activations.
struct ScratchBytes {
  uint64_t per_thread, shared;
};

struct Step {
  const State& scheduler;
  ThreadPool& pool;
  HlKvShape shape;
  const uint8_t* weights;
  uint8_t* activations;
  uint16_t* kv;
  uint8_t* scratch;  // the shared part, then each thread's; no content outlives an operation
  ScratchBytes scratch_bytes;

  const Batch& batch() const { return scheduler.batch; }

  uint32_t row_count(const HlOperation& op) const {
    return op.on_logit_rows ? batch().logit_rows : batch().tokens;
  }

  Rows rows(const HlBuffer& buffer) const {
    return {reinterpret_cast<float*>(activations + buffer.offset), buffer.stride};
  }

  const float* vector(uint64_t offset) const {
    return offset ? reinterpret_cast<const float*>(weights + offset) : nullptr;
  }

  void* thread_scratch(uint32_t thread) const {
    return scratch + scratch_bytes.shared + thread * scratch_bytes.per_thread;
  }
};

struct Kernels {
  ScratchBytes (*scratch_bytes)(const HlCpuLaunch& launch);
  void (*run)(const Step& step, const HlOperation& op);
};

}  // namespace hl::cpu
