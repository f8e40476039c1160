// What must hold of all that an engine shows to the KV fabric.
#pragma once

#include "scheduler/scheduler.h"
#include "simulation/truth.h"

namespace hl::test {

class KvAudit {
 public:
  KvAudit(const Truth& truth, const SchedulerMemory& memory, const HlRegion& kv, uint32_t blocks);

  // After a publication: the bytes of every named block, the directory and the load page.
  void check(const State& s);

  // For each "stored" entry of the block log, in order.
  void check_contents(uint64_t sequence, HlName name) const;

 private:
  struct Header {
    uint64_t sequence;
    HlName name;
  };

  template <class T>
  const T* array_at(uint64_t offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const uint8_t*>(head_) + offset);
  }

  void check_bytes(const State& s) const;
  void check_headers(const State& s);
  void check_ways(const State& s) const;
  void check_load(const State& s) const;

  const Truth& truth_;
  const HlDirectoryHead* const head_;
  const HlContentsLog* const contents_;
  const uint64_t* const kv_;
  const uint64_t kv_words_;  // of each token
  const HlDirectoryLayout layout_;
  std::vector<Header> headers_;  // as last seen
};

// The mover may write to a block only while its pull holds it and has not reported on it.
bool open_to_mover(const State& s, uint32_t block);

}  // namespace hl::test
