// A team of real threads with nothing but barriers between them, as a GPU's block has.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "scheduler/team.h"

namespace hl::test {

class ThreadTeam {
  struct Shared {
    uint32_t members;
    // Used in turn. With one, TSan would order a late leaver after an early arrival at the next.
    pthread_barrier_t barriers[2];
    std::vector<uint32_t> values;
    std::vector<Leader> leaders;
    uint32_t decision;
  };

 public:
  // One thread's view of the team. scheduler/team.h has the contract.
  class Member {
   public:
    Member(Shared& shared, uint32_t rank) : shared_(shared), rank_(rank) {}

    template <class Body>
    void for_each(uint32_t count, Body body) {
      sync();
      for (uint32_t i = count; i-- > 0;) {
        if (mine(i)) body(i);
      }
      sync();
      turn_++;
    }

    template <class Value, class Use>
    uint32_t scan(uint32_t count, Value value, Use use) {
      sync();
      for (uint32_t i = count; i-- > 0;) {
        if (mine(i)) shared_.values.at(i) = value(i);
      }
      sync();
      uint32_t total = 0;
      for (uint32_t i = 0; i < count; total += shared_.values[i++]) {
        if (mine(i)) use(i, total, shared_.values[i]);
      }
      sync();
      turn_++;
      return total;
    }

    template <class RankOf>
    uint32_t least(uint32_t count, RankOf rank_of) {
      sync();
      Leader leader = Leader::none();
      for (uint32_t i = 0; i < count; i++) {
        if (mine(i)) leader.meet(rank_of(i), i);
      }
      shared_.leaders[rank_] = leader;
      sync();
      turn_++;
      for (const Leader& other : shared_.leaders) leader.merge(other);
      return leader.index;
    }

    void add(uint64_t& word, uint64_t amount) {
      __atomic_fetch_add(&word, amount, __ATOMIC_RELAXED);
    }

    template <class Body>
    void once(Body body) {
      for_each(1, [&](uint32_t) { body(); });
    }

    template <class Body>
    uint32_t decide(Body body) {
      once([&] { shared_.decision = body(); });
      return shared_.decision;
    }

    void sync() { pthread_barrier_wait(&shared_.barriers[syncs_++ % 2]); }

   private:
    // The shares rotate, so that nothing can rest on which member did what before.
    bool mine(uint32_t i) const { return (i + turn_) % shared_.members == rank_; }

    Shared& shared_;
    uint32_t rank_, turn_ = 0, syncs_ = 0;
  };

  ThreadTeam(uint32_t members, uint32_t longest_scan)
      : shared_{members, {}, std::vector<uint32_t>(longest_scan), std::vector<Leader>(members), 0} {
    for (pthread_barrier_t& barrier : shared_.barriers) {
      pthread_barrier_init(&barrier, nullptr, members);
    }
    for (uint32_t rank = 1; rank < members; rank++) {
      threads_.emplace_back([this, rank] {
        for (Member member(shared_, rank); take_part(member);) {
        }
      });
    }
  }

  ~ThreadTeam() {
    run(nullptr);
    for (std::thread& thread : threads_) thread.join();
    for (pthread_barrier_t& barrier : shared_.barriers) pthread_barrier_destroy(&barrier);
  }

  // Every member runs `work`. The caller is one of them.
  void run(std::function<void(Member&)> work) {
    work_ = std::move(work);
    take_part(caller_);
  }

 private:
  bool take_part(Member& member) {
    member.sync();
    if (!work_) return false;
    work_(member);
    member.sync();
    return true;
  }

  Shared shared_;
  Member caller_{shared_, 0};
  std::function<void(Member&)> work_;
  std::vector<std::thread> threads_;
};

}  // namespace hl::test
