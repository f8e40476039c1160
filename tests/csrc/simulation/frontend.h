// A frontend that keeps the credit rules of ringbuf/dispatcher.py, and compares every event with
// what its job gives alone.
#pragma once

#include <deque>

#include "simulation/link.h"

namespace hl::test {

class Frontend {
 public:
  Frontend(Engine& engine, Lease lease, uint32_t part_words = kMostPartWords);

  Link link;
  bool withholds_masks = false;

  void submit(Job& job) { backlog_.push_back(&job); }
  void cancel(Job& job);
  void send();
  void receive();
  // In place of each mask that is due: wrong bits, under a tag that is nearly right.
  void write_stale_masks(Random& random);

  // The jobs that have not ended.
  std::vector<Job*> jobs() const;

 private:
  struct Flight {
    Job* job;
    HlHandle handle;
    uint32_t pages;  // of credit, until the first event
    Reference reference;
    uint32_t mask_slot;
    uint32_t masked_position = 0;  // of the last mask that was written

    uint32_t position() const { return uint32_t(job->prompt.size() + job->generated.size()); }
    bool needs_mask() const { return mask_slot && masked_position != position(); }
  };

  bool start_next();
  void write_mask(uint32_t slot, HlHandle handle, uint32_t position, uint64_t grammar);
  void on_token(const Flight& flight, const uint64_t* words);
  void on_final(const Flight& flight, const HlFinal& event);
  void check_ending(const Flight& flight, uint32_t reason) const;

  const uint32_t part_words_;
  std::deque<Job*> backlog_;
  std::map<uint32_t, Flight> flights_;  // by handle index
  std::vector<uint32_t> free_indexes_, free_mask_slots_;
  uint32_t free_pages_, generation_ = 0;
  const Job* sending_ = nullptr;
  std::deque<Record> unsent_;
  bool ring_full_ = false;
};

}  // namespace hl::test
