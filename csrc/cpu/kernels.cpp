// All the kernels. This file is compiled once for each instruction set, in a namespace of its own.
#include "cpu/kernels/attention.h"
#include "cpu/kernels/experts.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/rowwise.h"
#include "cpu/kernels/sampling.h"

namespace hl::cpu::HL_BUILD {
namespace {

template <class Measure>
auto most_of_any_operation(const HlCpuLaunch& launch, Measure measure) {
  const auto* const operations = reinterpret_cast<const HlOperation*>(&launch + 1);
  auto most = measure(operations[0]);
  for (uint32_t i = 1; i < launch.operations; i++) most = greater(most, measure(operations[i]));
  return most;
}

uint32_t widest_input(const HlCpuLaunch& launch) {
  return most_of_any_operation(launch, [](const HlOperation& op) {
    return op.kind == HL_OP_SAMPLE ? 0 : greater(op.input.width, op.experts.width);
  });
}

uint64_t mixture_bytes(const HlCpuLaunch& launch) {
  const uint32_t rows = greater(launch.scheduler.token_budget, launch.scheduler.logit_budget);
  return most_of_any_operation(launch, [&](const HlOperation& op) {
    return op.kind == HL_OP_MIX_EXPERTS ? Mixture(nullptr, op, rows).bytes() : 0;
  });
}

ScratchBytes scratch_bytes(const HlCpuLaunch& launch) {
  const AttentionShape shape(launch.kv);
  return {
      std::max({matmul_scratch_bytes(widest_input(launch)), AttentionScratch(nullptr, shape).bytes,
                SamplingScratch(nullptr, launch.scheduler.vocab_size).bytes}),
      greater(AttentionPlan(nullptr, launch.kv, launch.scheduler, launch.threads).bytes,
              mixture_bytes(launch))};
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
    case HL_OP_MIX_EXPERTS:
      return mix_experts(step, op);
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
