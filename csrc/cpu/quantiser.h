// The quantiser of weights, for both devices. gpu_runtime/models/quantization.py has the format.
#pragma once

#include "cpu/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

// Quantises `groups` groups of HL_INT8_GROUP weights, in HL_BF16 or HL_F32. The scales are bf16.
// Returns the first group that holds a NaN or an infinity, and stops there; or else `groups`.
uint64_t hl_quantise_int8(const void* weights, uint32_t dtype, uint64_t groups, int8_t* values,
                          uint16_t* scales);

#ifdef __cplusplus
}
#endif
