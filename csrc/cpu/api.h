// What the host calls to prepare memory for the CPU device.
#pragma once

#include "cpu/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const char* name;  // NULL past the last
  uint32_t lanes;    // floats in a vector
  uint32_t usable;   // on this CPU
} HlInstructionSet;

// The builds of the kernels, fastest first.
HlInstructionSet hl_cpu_instruction_set(uint32_t index);

// A matrix is stored in panels of 2 * lanes outputs, each panel input by input, in its own dtype.
// A gated matrix has `lanes` gate outputs in each panel, then the up outputs that go with them.
typedef struct {
  void* panels;  // zeroed at first
  uint32_t inputs;
  uint32_t dtype;
  uint32_t lanes;
  uint32_t gated;
} HlPackedMatrix;

// Stores `count` rows of `inputs` weights as the outputs from `first` on. In a gated matrix
// `part` is 0 for gate rows and 1 for up rows.
void hl_cpu_pack(const HlPackedMatrix* matrix, const void* rows, uint32_t first, uint32_t count,
                 uint32_t part);

// The same for an HL_INT8 matrix, from what hl_quantise_int8 makes of rows padded to whole groups.
void hl_cpu_pack_int8(const HlPackedMatrix* matrix, const int8_t* values, const uint16_t* scales,
                      uint32_t first, uint32_t count, uint32_t part);

uint64_t hl_cpu_panel_bytes(uint32_t dtype, uint32_t lanes, uint32_t inputs);

uint64_t hl_cpu_block_bytes(const HlKvShape* shape);

// Asks for huge pages behind a memory file, best before it is filled. It is only a hint.
void hl_cpu_back_with_huge_pages(int fd, uint64_t bytes);

#ifdef __cplusplus
}
#endif
