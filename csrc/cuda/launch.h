// What the host and a GPU's loop tell each other. Addresses are the GPU's.
#pragma once

#include "scheduler/config.h"

#define HL_MAX_BUCKETS 8

// A step runs in the first bucket that holds it, and the last holds any.
typedef struct {
  uint32_t tokens;
  uint32_t decode_only;
  uint64_t graphs[2];  // `persistent` launches these instances in turn
} HlBucket;

typedef struct {
  HlBucket buckets[HL_MAX_BUCKETS];
  uint64_t report;  // an HlLoopReport in the host's memory
  uint64_t step_timeout_ns;
  uint64_t while_handle, switch_handle;  // of `graph`
} HlLoopConfig;

// An hl::SchedulerMemory.
typedef struct {
  uint64_t workspace, control, status;
  uint64_t slots[HL_MAX_CONNECTIONS];
  uint64_t device_slots[HL_MAX_CONNECTIONS];
  uint64_t directory, pulls, contents;
} HlSchedulerMemory;

typedef struct {
  HlLoopConfig loop;
  HlSchedulerConfig scheduler;
  HlSchedulerMemory memory;
} HlCudaLaunch;

enum {
  HL_LOOP_RUNS = 0,
  HL_LOOP_STOPPED = 1,  // as the host asked
  HL_LOOP_STEP_TIMED_OUT = 2,
  HL_LOOP_LAUNCH_REFUSED = 3,
  HL_LOOP_RELAUNCH_REFUSED = 4
};

// A gap lasts from the end of one step to the start of the next, if there was work all the while.
typedef struct {
  uint64_t steps, step_ns;
  uint64_t gaps, gap_ns, longest_gap_ns;
  uint64_t relaunches, refused_launches;
} HlLoopFigures;

typedef struct {
  uint64_t ending;
  uint64_t cuda_error;   // the cudaError_t of a refusal
  uint64_t next_bucket;  // for `host` to launch; out of range if there is no step
  HlLoopFigures figures;
} HlLoopReport;
