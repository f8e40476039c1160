#include "cpu/api.h"

#include "cpu/instruction_sets.h"
#include "cpu/layout.h"
#include "fabric/huge_pages.h"

namespace hl::cpu {
namespace {

template <class Element>
void pack(const HlPackedMatrix& matrix, const Element* rows, uint32_t first, uint32_t count,
          uint32_t part) {
  // Short enough that a panel's lines stay in L1 while all its outputs are written to them.
  constexpr uint32_t kInputsAtOnce = 128;
  const uint32_t width = 2 * matrix.lanes, per_panel = matrix.gated ? matrix.lanes : width;
  for (uint32_t row = 0; row < count;) {
    const uint32_t output = first + row;
    const uint32_t in_panel = lesser(count - row, per_panel - output % per_panel);
    Element* const panel =
        static_cast<Element*>(matrix.panels) + uint64_t(output / per_panel) * matrix.inputs * width;
    for (uint32_t start = 0; start < matrix.inputs; start += kInputsAtOnce) {
      const uint32_t end = lesser(start + kInputsAtOnce, matrix.inputs);
      for (uint32_t i = 0; i < in_panel; i++) {
        const uint32_t column = output % per_panel + i + (matrix.gated ? part * matrix.lanes : 0);
        Element* const to = panel + place_in_panel(matrix.dtype, matrix.lanes, column);
        const Element* const from = rows + uint64_t(row + i) * matrix.inputs;
        for (uint64_t k = start; k < end; k++) to[k * width] = from[k];
      }
    }
    row += in_panel;
  }
}

}  // namespace
}  // namespace hl::cpu

HlInstructionSet hl_cpu_instruction_set(uint32_t index) {
  using hl::cpu::kInstructionSets;
  if (index >= sizeof kInstructionSets / sizeof *kInstructionSets) return {};
  return {kInstructionSets[index].name, kInstructionSets[index].lanes,
          kInstructionSets[index].usable()};
}

void hl_cpu_pack(const HlPackedMatrix* matrix, const void* rows, uint32_t first, uint32_t count,
                 uint32_t part) {
  if (matrix->dtype == HL_F32) {
    hl::cpu::pack(*matrix, static_cast<const float*>(rows), first, count, part);
  } else {
    hl::cpu::pack(*matrix, static_cast<const uint16_t*>(rows), first, count, part);
  }
}

void hl_cpu_pack_int8(const HlPackedMatrix* matrix, const int8_t* values, const uint16_t* scales,
                      uint32_t first, uint32_t count, uint32_t part) {
  const uint32_t lanes = matrix->lanes, per_panel = matrix->gated ? lanes : 2 * lanes;
  const hl::cpu::Int8Layout layout(lanes);
  const uint64_t panel_bytes = layout.panel_bytes(matrix->inputs);
  for (uint32_t output = first; output < first + count; output++) {
    const uint32_t column = output % per_panel + (matrix->gated ? part * lanes : 0);
    const uint32_t scale_at = hl::cpu::place_in_panel(HL_BF16, lanes, column) * sizeof *scales;
    uint8_t* const panel = static_cast<uint8_t*>(matrix->panels) + output / per_panel * panel_bytes;
    for (uint8_t* group = panel; group < panel + panel_bytes; group += layout.group_bytes) {
      memcpy(group + scale_at, scales++, sizeof *scales);
      for (uint32_t k = 0; k < HL_INT8_GROUP; k += 2, values += 2) {
        memcpy(group + layout.value_at(k, column), values, 2);
      }
    }
  }
}

uint64_t hl_cpu_panel_bytes(uint32_t dtype, uint32_t lanes, uint32_t inputs) {
  if (dtype == HL_INT8) return hl::cpu::Int8Layout(lanes).panel_bytes(inputs);
  return uint64_t(inputs) * 2 * lanes * (dtype == HL_F32 ? sizeof(float) : sizeof(uint16_t));
}

uint64_t hl_cpu_block_bytes(const HlKvShape* shape) {
  return hl::cpu::KvLayout(*shape).block_size * sizeof(uint16_t);
}

void hl_cpu_back_with_huge_pages(int fd, uint64_t bytes) {
  void* const memory = hl::map_aligned(fd, bytes, PROT_READ | PROT_WRITE);
  if (memory == MAP_FAILED) return;
  hl::use_huge_pages(memory, bytes);
  munmap(memory, bytes);
}
