// Engines and pools under one virtual clock. Their schedulers and catalogues are the real ones, and
// a step or a copy takes the time that a profile gives it. Nodes are numbered as they are added,
// and a node's id as a source is its number plus 1.
#pragma once

#include "ring/kv.h"
#include "scheduler/config.h"

#ifdef __cplusplus
extern "C" {
#endif

// In seconds. docs/simulate.md has the formula.
typedef struct {
  double step;
  double row;
  double token;
  double free_tokens;
  double decode_position;
  double prompt_position;
} HlStepCosts;

typedef struct {
  uint64_t latency_ns;
  uint64_t block_ns;
  uint64_t block_bytes;
  uint32_t round_blocks;  // that cross a link together
} HlLinkCosts;

enum {
  HL_NEWS_FIRST_TOKEN = 1,  // `value` is its position
  HL_NEWS_FINAL = 2,        // `value` is the reason
  HL_NEWS_PUBLISHED = 3,    // a `name` that was awaited
  HL_NEWS_PULLED = 4        // `tokens`, from `name` on, from the source `value`
};

typedef struct {
  uint32_t kind;
  uint32_t node;
  HlHandle handle;
  uint32_t value;
  uint32_t tokens;  // for a request's news, those that came from a cache
  HlName name;
} HlNews;

typedef struct {
  uint64_t now_ns;
  const HlNews* news;
  uint32_t count;
} HlTurn;

// A node's pages, and what has become of its names since the last look. Removals come first.
typedef struct {
  const HlStatus* status;
  const HlDirectoryHead* head;
  uint32_t is_snapshot;  // `stored` is all that it holds
  const HlName* removed;
  uint64_t removed_count;
  const HlName* stored;
  uint64_t stored_count;
} HlLook;

typedef struct {
  const float* seconds;
  uint64_t count;
} HlGaps;

typedef struct HlSimulation HlSimulation;

HlSimulation* hl_simulation_open(const HlLinkCosts* link);
void hl_simulation_close(HlSimulation* simulation);

// These return 0 if there is no memory for it.
int hl_simulation_add_engine(HlSimulation* simulation, const HlSchedulerConfig* config,
                             const HlStepCosts* costs);
int hl_simulation_add_pool(HlSimulation* simulation, uint32_t blocks);

// Runs until there is news, or up to that time. What it returns is valid until it is next called.
// With no news and nothing left to do, the clock goes to `until_ns` at once.
HlTurn hl_simulation_run(HlSimulation* simulation, uint64_t until_ns);

// Valid until the next look at that node.
HlLook hl_simulation_look(HlSimulation* simulation, uint32_t node);

// A command record, which enters the engine's ring once that has room.
void hl_simulation_send(HlSimulation* simulation, uint32_t engine, const void* record);

// Asks for news once the engine holds that name.
void hl_simulation_await(HlSimulation* simulation, uint32_t engine, const void* name);

// As a pool's fetch: how many of the leading names it holds.
uint32_t hl_simulation_fetch(HlSimulation* simulation, uint32_t pool, const void* names,
                             uint32_t count);

// Between each two tokens of a request, so far.
HlGaps hl_simulation_gaps(const HlSimulation* simulation);

#ifdef __cplusplus
}
#endif
