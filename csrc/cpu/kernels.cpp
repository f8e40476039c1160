// All the kernels. This file is compiled once for each instruction set, in a namespace of its own.
#include "cpu/kernels/attention.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/rowwise.h"
#include "cpu/kernels/sampling.h"

namespace hl::cpu::HL_BUILD {
namespace {

ScratchBytes scratch_bytes(const HlCpuLaunch& launch) {
  const AttentionShape shape(launch.kv);
  return {std::max({kMatmulScratchBytes, AttentionScratch(nullptr, shape).bytes,
                    SamplingScratch(nullptr, launch.scheduler.vocab_size).bytes}),
          AttentionPlan(nullptr, shape, launch.scheduler, launch.threads).bytes};
}

void run(const Step& step, const HlOperation& op) {
  if (step.row_count(op) == 0) return;
  switch (op.kind) {
    case HL_OP_EMBED:
      return embed(step, op);
    case HL_OP_RMS_NORM:
      return rms_norm(step, op);
    case HL_OP_MATMUL:
      return matmul(step, op);
    case HL_OP_ROPE_ANGLES:
      return rope_angles(step, op);
    case HL_OP_ROPE_KV_WRITE:
      return rope_kv_write(step, op);
    case HL_OP_ATTENTION:
      return attention(step, op);
    case HL_OP_GATHER_LOGIT_ROWS:
      return gather_logit_rows(step, op);
    case HL_OP_SAMPLE:
      return sample(step, op);
  }
}

}  // namespace

extern const Kernels kKernels{scratch_bytes, run};

}  // namespace hl::cpu::HL_BUILD
