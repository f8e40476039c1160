#include "fabric/mover/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

#include "fabric/signals_blocked.h"

using namespace std::chrono_literals;

namespace {

// These bound its polls of the pull page, and its waits for one source, in which it sees neither
// the device nor the others.
constexpr std::chrono::microseconds kShortestPause = 50us, kLongestPause = 2ms;
// With no source, every pull is a miss, and frontends know it.
constexpr std::chrono::milliseconds kPauseWithoutSources = 250ms;
// The device needs the cores just after a pull, for the request's first token.
constexpr std::chrono::milliseconds kRestBeforePages = 250ms;
// It may share a core with the device, so it rests this many times as long as each page took.
constexpr int kRestPerPage = 8;

int checked(int fd) {
  if (fd < 0) throw std::system_error(errno, std::generic_category());
  return fd;
}

std::chrono::microseconds pause_after(std::chrono::nanoseconds idle) {
  const auto share = std::chrono::duration_cast<std::chrono::microseconds>(idle / 16);
  return std::clamp(share, kShortestPause, kLongestPause);
}

}  // namespace

HlMoverThread::Bell::Bell() : fd_(checked(eventfd(0, EFD_CLOEXEC))) {}

HlMoverThread::Bell::Bell(int fd_to_copy)
    : fd_(fd_to_copy < 0 ? -1 : checked(fcntl(fd_to_copy, F_DUPFD_CLOEXEC, 0))) {}

HlMoverThread::Bell::~Bell() {
  if (fd_ >= 0) close(fd_);
}

void HlMoverThread::Bell::ring() const {
  if (fd_ >= 0) eventfd_write(fd_, 1);
}

HlMoverThread::HlMoverThread(const HlMoverConfig& config)
    : wakes_mover_(config.wakes_mover),
      wakes_device_(config.wakes_device),
      pages_(config.on_gpu ? HlRegion{} : config.pool, config.block_bytes),
      mover_(config.pulls,
             {config.pool, config.block_bytes, config.figures, config.timeout_ns,
              hl::mover::kRoundBytes, [this](uint32_t block) { pages_.before_writing(block); }}) {
  const hl::SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
  pthread_setname_np(thread_.native_handle(), "hostless-mover");
}

HlMoverThread::~HlMoverThread() {
  {
    const auto turn = take_turn();
    stopped_ = true;
  }
  sources_changed_.ring();
  thread_.join();
  for (const uint32_t node : mover_.sources()) mover_.remove_source(node);
  step();
}

void HlMoverThread::add_source(uint32_t node, const HlDirectoryLayout& layout,
                               std::vector<hl::Port> ports) {
  auto added = std::make_unique<hl::mover::Source>(mover_.settings(), layout, std::move(ports));
  std::unique_ptr<hl::mover::Source> replaced;
  const auto turn = take_turn();
  replaced = mover_.remove_source(node);
  mover_.add_source(node, std::move(added));
  sources_changed_.ring();
}

void HlMoverThread::remove_source(uint32_t node) {
  std::unique_ptr<hl::mover::Source> removed;
  const auto turn = take_turn();
  removed = mover_.remove_source(node);
  sources_changed_.ring();
}

std::vector<uint32_t> HlMoverThread::sources() {
  const auto turn = take_turn();
  return mover_.sources();
}

std::unique_lock<std::mutex> HlMoverThread::take_turn() {
  const std::lock_guard next(turnstile_);
  return std::unique_lock(mutex_);
}

hl::Activity HlMoverThread::step() {
  const std::chrono::nanoseconds now = Clock::now().time_since_epoch();
  const hl::Activity activity = mover_.step(uint64_t(now.count()));
  if (activity.reported) wakes_device_.ring();
  return activity;
}

void HlMoverThread::run() {
  for (;;) {
    auto turn = take_turn();
    if (stopped_) return;
    const hl::Activity activity = step();
    if (activity.progressed) {
      worked_at_ = Clock::now();
    } else if (activity.reading) {
      mover_.wait(pause_after(Clock::now() - worked_at_));
    } else if (wants_pages() && Clock::now() >= page_due_at()) {
      turn.unlock();
      const auto began = Clock::now();
      pages_.extend_lead();
      const auto ended = Clock::now();
      rested_at_ =
          ended + std::min<Clock::duration>(kRestPerPage * (ended - began), kRestBeforePages);
    } else {
      const auto longest = longest_sleep(activity);
      turn.unlock();
      sleep(longest);
    }
  }
}

auto HlMoverThread::page_due_at() const -> Clock::time_point {
  return std::max(worked_at_ + kRestBeforePages, rested_at_);
}

auto HlMoverThread::longest_sleep(const hl::Activity& activity) const
    -> std::optional<Clock::duration> {
  if (activity.pause_ns) return std::chrono::nanoseconds(*activity.pause_ns);
  if (wakes_mover_.fd() >= 0) {
    if (!wants_pages()) return std::nullopt;
    return std::max(page_due_at() - Clock::now(), Clock::duration::zero());
  }
  if (!mover_.has_sources()) return kPauseWithoutSources;
  return pause_after(Clock::now() - worked_at_);
}

void HlMoverThread::sleep(std::optional<Clock::duration> longest) const {
  pollfd bells[] = {{wakes_mover_.fd(), POLLIN, 0}, {sources_changed_.fd(), POLLIN, 0}};
  const timespec limit{0, std::chrono::nanoseconds(longest.value_or(0s)).count()};
  if (ppoll(bells, std::size(bells), longest ? &limit : nullptr, nullptr) <= 0) return;
  for (const pollfd& bell : bells) {
    eventfd_t rings;
    if (bell.revents & POLLIN) eventfd_read(bell.fd, &rings);
  }
}
