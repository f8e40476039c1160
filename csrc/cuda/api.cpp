#include "cuda/api.h"

#include "cuda/loop_memory.h"

namespace hl {
namespace {

uint64_t address(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

template <class T>
HlTable words(const Table<T>& table) {
  return {address(table.first), table.stride * sizeof(T) / sizeof(uint32_t)};
}

// `batch_at` is where the Batch itself lies.
HlSchedulerView view_of(const Batch& batch, const Seats& seats, uint64_t batch_at) {
  HlSchedulerView view;
  view.sequences = batch_at + offsetof(Batch, sequences);
  view.decodes = batch_at + offsetof(Batch, decodes);
  view.tokens = batch_at + offsetof(Batch, tokens);
  view.decode_tokens = batch_at + offsetof(Batch, decode_tokens);
  view.logit_rows = batch_at + offsetof(Batch, logit_rows);
  view.seat = address(batch.seat);
  view.first_token = address(batch.first_token);
  view.token_count = address(batch.token_count);
  view.token_id = address(batch.token_id);
  view.token_seat = address(batch.token_seat);
  view.position = address(batch.position);
  view.kv_block = address(batch.kv_block);
  view.row_token = address(batch.row_token);
  view.row_seat = address(batch.row_seat);
  view.chosen = address(batch.chosen);
  view.alternatives = words(batch.alternatives);
  view.prompt_tokens = address(seats.prompt_tokens);
  view.length = address(seats.length);
  view.sampling = address(seats.sampling);
  view.stop_id_count = address(seats.stop_id_count);
  view.bias_count = address(seats.bias_count);
  view.mask = address(seats.mask);
  view.mask_owner = address(seats.mask_owner);
  view.seat_tokens = words(seats.tokens);
  view.blocks = words(seats.blocks);
  view.stop_ids = words(seats.stop_ids);
  view.biases = words(seats.biases);
  return view;
}

}  // namespace
}  // namespace hl

HlCudaLayout hl_cuda_layout(const HlSchedulerConfig* config, uint64_t base) {
  using namespace hl;
  const uint64_t workspace = base + sizeof(LoopMemory);
  State state{};
  state.config = *config;
  Arena arena(reinterpret_cast<void*>(workspace));
  state.carve(arena);
  return {sizeof(LoopMemory) + arena.used(), resident_bytes(*config),
          base + offsetof(LoopMemory, launch), workspace,
          view_of(state.batch, state.seats, base + offsetof(LoopMemory, resident.state.batch))};
}
