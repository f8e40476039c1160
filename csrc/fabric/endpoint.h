// The one interface of all fabrics: the active end of a reliable connection.
#pragma once

#include "fabric/api.h"

// Transfers take effect in the order of posting, and the peer runs no code for them. An aligned
// 8-byte word is never torn; nothing else is promised about the bytes of one transfer. The first
// failure is final. One thread at a time may use an endpoint.
struct HlEndpoint {
  virtual ~HlEndpoint() = default;

  // Makes local memory usable in transfers until the endpoint is closed. Returns its region.
  virtual uint32_t register_memory(void* memory, uint64_t bytes) = 0;

  // Returns the batch's number, counted from 1. Its local memory is in use until it completes.
  virtual int64_t post(const HlTransfer* batch, uint32_t count) = 0;

  // Returns how many batches have completed, or a negative HL_FABRIC_ code.
  virtual int64_t poll() = 0;

  // Wakes the device, on fabrics that can. A device never depends on it.
  virtual void ring_doorbell() {}
};
