// Where the scheduler's arrays lie on a GPU, for the host to pass to a step's kernels.
#pragma once

#include "cuda/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  uint64_t first;
  uint64_t stride;  // in 32-bit words
} HlTable;

// The fields of SchedulerView in kernels/step.py.
typedef struct {
  uint64_t sequences, decodes, tokens, decode_tokens, logit_rows;
  uint64_t seat, first_token, token_count;
  uint64_t token_id, token_seat, position, kv_block;
  uint64_t row_token, row_seat, chosen;
  uint64_t prompt_tokens, length, sampling, stop_id_count, bias_count, mask, mask_owner;
  HlTable alternatives, seat_tokens, blocks, stop_ids, biases;
} HlSchedulerView;

typedef struct {
  uint64_t bytes;
  uint64_t shared_bytes;  // for a scheduler kernel
  uint64_t launch, workspace;
  HlSchedulerView view;
} HlCudaLayout;

// For an allocation at `base`, a multiple of 256.
HlCudaLayout hl_cuda_layout(const HlSchedulerConfig* config, uint64_t base);

#ifdef __cplusplus
}
#endif
