#include "fabric/verbs/api.h"

#include "fabric/target.h"
#include "fabric/verbs/endpoint.h"

using namespace hl::verbs;

namespace {

// The NIC does all the work, so there is nothing to it but the queue pair and its regions.
struct Target final : HlTarget {
  explicit Target(std::unique_ptr<HlQueuePair> taken) : pair(std::move(taken)) {}
  bool ended() override { return !pair->is_connected(); }

  const std::unique_ptr<HlQueuePair> pair;
};

// The peer's NIC answers for it, so a reader that is only stopped keeps its connection.
class ReaderTarget final : public HlTarget {
 public:
  ReaderTarget(std::unique_ptr<HlQueuePair> pair, const HlVerbsRegion& beacon, uint32_t interval_ms)
      : interval_(interval_ms),
        due_(Clock::now() + interval_),
        endpoint_(std::move(pair), &beacon, 1),
        probe_{HL_READ, endpoint_.register_memory(&word_, sizeof word_), 0, 0, 0, sizeof word_} {}

  bool ended() override {
    const int64_t answered = endpoint_.poll();
    if (answered == asked_ && Clock::now() >= due_) {
      asked_ = endpoint_.post(&probe_, 1);
      due_ = Clock::now() + interval_;
    }
    return answered < 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  const std::chrono::milliseconds interval_;
  Clock::time_point due_;
  int64_t asked_ = 0;
  uint64_t word_ = 0;
  Endpoint endpoint_;
  const HlTransfer probe_;
};

std::unique_ptr<HlQueuePair> exposing(HlQueuePair* taken, const HlVerbsCard& peer,
                                      const HlRegion* regions, uint32_t count,
                                      HlVerbsRegion* exposed) {
  std::unique_ptr<HlQueuePair> pair(taken);
  for (uint32_t i = 0; i < count; i++) exposed[i] = pair->expose(regions[i]);
  pair->connect(peer);
  return pair;
}

thread_local std::string last_error;

template <class Action>
auto reporting(Action action) -> decltype(action()) {
  int number = 0;
  try {
    return action();
  } catch (const Error& error) {
    last_error = error.what();
    number = error.number;
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  errno = number;
  return {};
}

}  // namespace

const char* hl_verbs_error(void) { return last_error.c_str(); }

int hl_verbs_load(void) {
  return reporting([] { return ibv(), 1; });
}

uint32_t hl_verbs_port_mtu(const char* device, uint32_t port) {
  return reporting([&] { return mtu_bytes(Port(device, port).attributes.active_mtu); });
}

HlQueuePair* hl_verbs_open(const char* device, uint32_t port, uint32_t gid_index,
                           HlVerbsCard* card) {
  return reporting([&] {
    auto* const pair = new HlQueuePair(device, port, gid_index);
    *card = pair->card();
    return pair;
  });
}

void hl_verbs_close(HlQueuePair* pair) { delete pair; }

void hl_verbs_use_dmabuf(HlQueuePair* pair, const HlRegion* range, int fd) {
  pair->use_dmabuf(*range, fd);
}

int hl_verbs_try_register(HlQueuePair* pair, const HlRegion* region) {
  return reporting([&] { return pair->expose(*region), 1; });
}

int hl_verbs_show_beacon(HlQueuePair* pair, HlVerbsRegion* beacon) {
  return reporting([&] { return *beacon = pair->expose_beacon(), 1; });
}

HlTarget* hl_verbs_expose(HlQueuePair* pair, const HlVerbsCard* peer, const HlRegion* regions,
                          uint32_t count, HlVerbsRegion* exposed) {
  return reporting(
      [&]() -> HlTarget* { return new Target(exposing(pair, *peer, regions, count, exposed)); });
}

HlEndpoint* hl_verbs_connect(HlQueuePair* pair, const HlVerbsCard* peer,
                             const HlVerbsRegion* regions, uint32_t count) {
  return reporting([&]() -> HlEndpoint* {
    return new Endpoint(exposing(pair, *peer, nullptr, 0, nullptr), regions, count);
  });
}

HlTarget* hl_verbs_expose_to_reader(HlQueuePair* pair, const HlVerbsCard* peer,
                                    const HlRegion* regions, uint32_t count, HlVerbsRegion* exposed,
                                    const HlVerbsRegion* beacon, uint32_t interval_ms) {
  return reporting([&]() -> HlTarget* {
    return new ReaderTarget(exposing(pair, *peer, regions, count, exposed), *beacon, interval_ms);
  });
}

HlEndpoint* hl_verbs_loop_back(HlQueuePair* pair, const HlRegion* own) {
  return reporting([&]() -> HlEndpoint* {
    const HlRegion read_only{own->base, own->bytes, false};
    HlVerbsRegion exposed;
    auto looped = exposing(pair, pair->card(), &read_only, 1, &exposed);
    return new Endpoint(std::move(looped), &exposed, 1);
  });
}
