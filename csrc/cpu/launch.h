// What the host hands the CPU device: an HlCpuLaunch, followed by its operations.
// kernels/operations.py says what each operation means.
#pragma once

#include "scheduler/config.h"

// Rows of buffers, and KV rows of one head, are padded to this many elements: the widest panel.
#define HL_CPU_ROW_ALIGNMENT 32
#define HL_CPU_MAX_HEAD_WIDTH 256
// Inputs that share a scale, in int8 weights and in the rows that are multiplied by them.
#define HL_INT8_GROUP 32

enum { HL_BF16 = 0, HL_F16 = 1, HL_F32 = 2, HL_INT8 = 3 };

enum {
  HL_OP_EMBED = 0,
  HL_OP_RMS_NORM = 1,
  HL_OP_MATMUL = 2,
  HL_OP_ROPE_ANGLES = 3,
  HL_OP_ROPE_KV_WRITE = 4,
  HL_OP_ATTENTION = 5,
  HL_OP_GATHER_LOGIT_ROWS = 6,
  HL_OP_SAMPLE = 7,
  HL_OP_MIX_EXPERTS = 8
};

// Rows of floats in the activations.
typedef struct {
  uint64_t offset;  // in bytes
  uint32_t width;
  uint32_t stride;  // in floats
} HlBuffer;

// The operation's own weight is gate and up. Each expert is a packed matrix, one after another.
typedef struct {
  HlBuffer scores;  // as wide as there are experts
  uint64_t down;    // a byte offset into the weights
  uint32_t down_dtype;
  uint32_t width;  // of an expert's hidden layer
  uint32_t chosen;
  uint32_t renormalise;
} HlExperts;

typedef struct {
  uint32_t kind;
  uint32_t on_logit_rows;
  HlBuffer input;
  HlBuffer output;
  // Byte offsets into the weights, where 0 means none. `second` is a bias, or the key norm.
  uint64_t weight;
  uint64_t second;
  uint32_t dtype;  // of a matrix; vectors are float32
  uint32_t gated;
  uint32_t accumulate;
  uint32_t layer;
  uint32_t window;
  float scalar;  // an epsilon or a scale
  HlExperts experts;
} HlOperation;

typedef struct {
  uint32_t layers;
  uint32_t query_heads;
  uint32_t kv_heads;
  uint32_t head_width;
} HlKvShape;

typedef struct {
  HlSchedulerConfig scheduler;
  HlKvShape kv;
  uint32_t instruction_set;  // an index for hl_cpu_instruction_set
  uint32_t threads;
  uint32_t operations;
  uint64_t activation_bytes;
  // Inherited descriptors.
  int32_t weights_fd;
  int32_t kv_fd;
  int32_t control_fd;
  int32_t status_fd;
  int32_t directory_fd;  // this and the next two are -1 if the engine has none
  int32_t pulls_fd;
  int32_t contents_fd;
  int32_t doorbell_fd;  // frontends, the host and the mover ring it
  int32_t mover_doorbell_fd;
  int32_t slot_fds[HL_MAX_CONNECTIONS];
  int32_t slot_doorbell_fds[HL_MAX_CONNECTIONS];  // the device rings these
} HlCpuLaunch;
