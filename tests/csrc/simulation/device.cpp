#include "simulation/device.h"

#include <atomic>

#include "check.h"
#include "simulation/thread_team.h"

namespace hl::test {
namespace {

struct Alone {
  template <class Work>
  void run(Work work) {
    SerialTeam team;
    work(team);
  }
};

template <class Team>
class TeamDevice final : public Device {
 public:
  template <class... Arguments>
  explicit TeamDevice(Arguments... arguments) : team_(arguments...) {}

  void* allocate(uint64_t bytes) override {
    return memory_.emplace_back(calloc(bytes, 1), free).get();  // most of it is never touched
  }

  void start(const HlSchedulerConfig& config, const SchedulerMemory& memory,
             uint64_t now_ns) override {
    team_.run([&](auto& member) { hl::start(member, state_, config, memory, now_ns); });
  }

  void poll(uint64_t now_ns) override {
    team_.run([&](auto& member) { hl::poll(member, state_, now_ns); });
  }

  bool plan(uint64_t now_ns) override {
    std::atomic<uint32_t> ayes{0}, noes{0};
    team_.run([&](auto& member) { (hl::plan(member, state_, now_ns) ? ayes : noes)++; });
    CHECK(ayes == 0 || noes == 0);
    return ayes > 0;
  }

  void commit(uint64_t now_ns) override {
    team_.run([&](auto& member) { hl::commit(member, state_, now_ns); });
  }

  bool commit_and_plan(uint64_t now_ns) override {
    team_.run([&](auto& member) { take_results(member, state_, now_ns); });
    return plan(now_ns);
  }

  const State& state() const override { return state_; }

 private:
  std::vector<std::unique_ptr<void, void (*)(void*)>> memory_;
  State state_;
  Team team_;
};

}  // namespace

std::unique_ptr<Device> make_device(uint32_t members) {
  if (members == 1) return std::make_unique<TeamDevice<Alone>>();
  return std::make_unique<TeamDevice<ThreadTeam>>(members, kMaxRecordWords);
}

}  // namespace hl::test
