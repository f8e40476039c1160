#include "fabric/api.h"

#include <memory>

#include "fabric/huge_pages.h"
#include "fabric/shm_endpoint.h"
#include "fabric/target.h"

uint32_t hl_endpoint_register(HlEndpoint* endpoint, void* memory, uint64_t bytes) {
  return endpoint->register_memory(memory, bytes);
}

int64_t hl_endpoint_post(HlEndpoint* endpoint, const HlTransfer* batch, uint32_t count) {
  return endpoint->post(batch, count);
}

int64_t hl_endpoint_poll(HlEndpoint* endpoint) { return endpoint->poll(); }

int64_t hl_endpoint_complete(HlEndpoint* endpoint, int64_t batch, uint32_t timeout_ms) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(timeout_ms);
  return hl::complete(*endpoint, batch, [&] { return Clock::now() > deadline; });
}

void hl_endpoint_close(HlEndpoint* endpoint) { delete endpoint; }

int hl_target_ended(HlTarget* target) { return target->ended(); }

void hl_target_revoke(HlTarget* target) { delete target; }

void* hl_map_aligned(int fd, uint64_t bytes) {
  void* const memory = hl::map_aligned(fd, bytes, PROT_READ | PROT_WRITE);
  return memory == MAP_FAILED ? nullptr : memory;
}

void hl_unmap(void* memory, uint64_t bytes) { munmap(memory, bytes); }

void hl_use_huge_pages(const void* memory, uint64_t bytes) { hl::use_huge_pages(memory, bytes); }

HlEndpoint* hl_shm_connect(const int* region_fds, uint32_t regions, int doorbell_fd) {
  auto endpoint = std::make_unique<hl::ShmEndpoint>();
  return endpoint->connect(region_fds, regions, doorbell_fd) ? endpoint.release() : nullptr;
}
