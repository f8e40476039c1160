// The test's levers, and the count of live objects.
#include <unistd.h>

#include <utility>

#include "verbs/stand_in/objects.h"

namespace stand_in {

Object::Object(std::vector<Object*> rests_on) : foundations(std::move(rests_on)) {
  for (Object* foundation : foundations) foundation->users++;
  world.counts.live_objects++;
}

Object::~Object() {
  REQUIRE(users == 0, "an object was destroyed while others rested on it");
  for (Object* foundation : foundations) foundation->users--;
  world.counts.live_objects--;
}

int injected_error(const char* verb) {
  errno = ENOTTY;
  if (world.calls_left > 0) {
    world.calls_left--;
  } else if (world.calls_left == 0) {
    if (world.counts.first_failed_verb.empty()) world.counts.first_failed_verb = verb;
    return world.error_number;
  }
  return 0;
}

bool fails(const char* verb) {
  const int error = injected_error(verb);
  if (error) errno = error;
  return error != 0;
}

void reset(uint64_t seed) {
  const Lock lock;
  REQUIRE(world.counts.live_objects == 0, "an object leaked");
  world.random = hl::test::Random(seed);
  world.read_laziness = world.random.among({1, 4, 1000});
  world.held = false;
  world.calls_left = -1;
  world.counts = {};
}

void hold() {
  const Lock lock;
  world.held = true;
}

void lose_devices() {
  const Lock lock;
  for (Context* context : world.contexts) context->lost = true;
  for (Channel* channel : world.channels) close(std::exchange(channel->announce_fd, -1));
}

void fail_after(int calls, int error_number) {
  const Lock lock;
  world.calls_left = calls;
  world.error_number = error_number;
}

Counts counts() {
  const Lock lock;
  return world.counts;
}

}  // namespace stand_in

// For tests in Python.
extern "C" int stand_in_live_objects() { return stand_in::counts().live_objects; }
extern "C" int stand_in_dmabuf_regions() { return stand_in::counts().dmabuf_regions; }
