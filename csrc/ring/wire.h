// Every byte that a frontend and a device exchange. docs/wire-protocol.md gives the rules.
// Python reads this file through cffi, so outside `__cplusplus` it is plain C with literal numbers.
#pragma once

#include "ring/portable.h"

#define HL_PROTOCOL_VERSION 1

#define HL_BLOCK_TOKENS 16
#define HL_MAX_RECORD_BYTES 4096
#define HL_PAGE_WORDS 256
#define HL_MAX_STOP_IDS 256
#define HL_MAX_LOGIT_BIASES 1024
#define HL_MAX_TOP_LOGPROBS 20
#define HL_BLOCK_LOG_ENTRIES 16384
#define HL_MASK_ALIGNMENT 64

// ---- Records. Each starts with a header, and its size is a multiple of 8 bytes. ----

enum {
  HL_RECORD_REQUEST = 1,
  HL_RECORD_PAYLOAD = 2,
  HL_RECORD_CANCEL = 3,
  HL_RECORD_TOKEN = 16,
  HL_RECORD_FINAL = 17
};

typedef struct {
  uint16_t kind;
  uint16_t bytes;
  uint32_t checksum;
} HlRecordHeader;

typedef struct {
  uint32_t index;
  uint32_t generation;
} HlHandle;

typedef struct {
  uint64_t low;
  uint64_t high;
} HlName;

typedef struct {
  uint64_t seed;
  uint32_t choice;
  uint32_t top_k;  // 0: no limit
  float temperature;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  uint32_t min_tokens;
  int32_t logprobs;  // alternatives to report; -1: no logprobs at all
} HlSampling;

// Added to HlKvSource.blocks: the source is still computing them, so wait for each.
#define HL_KV_FOLLOWS 0x80000000

// A node to pull the request's first blocks from, in so far as the engine lacks them.
typedef struct {
  uint32_t node;  // 0: none
  uint32_t blocks;
} HlKvSource;

// Its payload follows in HlPayload records, as 32-bit words: stop ids, biases, one name for each
// full block of tokens, tokens.
typedef struct {
  HlRecordHeader header;
  HlHandle handle;
  HlName tenant;  // the name that the first block is chained to
  HlSampling sampling;
  uint32_t prompt_tokens;
  uint32_t given_tokens;  // the prompt, and what a resumed request had already generated
  uint32_t max_tokens;    // counted from the end of the prompt
  uint32_t score_from;    // first prompt position to report a logprob for; 0: none
  uint32_t stop_id_count;
  uint32_t bias_count;
  int32_t priority;    // lower is earlier, among the requests of one account
  uint32_t mask_slot;  // counted from 1; 0: its tokens are not masked
  HlKvSource kv_source;
  uint32_t account;    // requests with the same one share one part of the service
  uint32_t waited_ms;  // since its frontend first had it
} HlRequest;

// A request record may end before `account`. The rest then counts as zero.
#define HL_SHORT_REQUEST_BYTES 120

typedef struct {
  uint32_t token;
  float bias;
} HlBias;

// `words` payload words follow.
typedef struct {
  HlRecordHeader header;
  HlHandle handle;
  uint32_t first_word;
  uint32_t words;
} HlPayload;

typedef struct {
  HlRecordHeader header;
  HlHandle handle;
} HlCancel;

typedef struct {
  uint32_t token;
  float logprob;
} HlLogprob;

// Its alternatives follow as HlLogprob, likeliest first, to the end of the record.
typedef struct {
  HlRecordHeader header;
  HlHandle handle;
  uint32_t position;
  uint32_t cached_tokens;
  HlLogprob chosen;
} HlToken;

enum {
  HL_END_STOP = 1,
  HL_END_LENGTH = 2,
  HL_END_CANCELLED = 3,
  HL_END_RETURNED = 4,  // preempted while it waited for its frontend: send it again
  HL_END_INVALID = 5,
  HL_END_TOO_LARGE = 6,
  HL_END_DRAINING = 7,
  HL_END_NOT_FINITE = 8,  // the model's logits were NaN or infinite
  HL_END_EMPTY_MASK = 9   // its mask allowed no token
};

typedef struct {
  HlRecordHeader header;
  HlHandle handle;
  uint32_t reason;
  uint32_t cached_tokens;
} HlFinal;

// ---- A connection's slot: this header, the command ring, the event ring, the mask slots. ----

typedef struct {
  uint32_t command_ring_bytes;  // a power of two
  uint32_t event_ring_bytes;    // a power of two
  uint32_t request_credits;     // handle indexes
  uint32_t page_credits;        // pages of HL_PAGE_WORDS for payloads that wait
  uint32_t mask_slots;
  uint32_t mask_bytes;  // of one mask: a bit for each token, in whole 32-bit words
} HlSlotShape;

typedef struct {
  uint64_t command_head;
  uint64_t event_tail;
  uint64_t event_tail_check;
  uint64_t heartbeat;
  uint64_t farewell;  // the epoch, once the frontend has left
  uint64_t padding[11];
} HlFrontendWords;

enum {
  HL_SLOT_UNSEEN = 0,
  HL_SLOT_OPEN = 1,
  HL_SLOT_SILENT = 2,   // closed: the heartbeat stopped
  HL_SLOT_CORRUPT = 3,  // closed: a counter or checksum stayed wrong
  HL_SLOT_MISUSED = 4,  // closed: a record broke the protocol
  HL_SLOT_REVOKED = 5,  // closed: by the host
  HL_SLOT_LEFT = 6      // closed: by the frontend
};

typedef struct {
  uint64_t state;
  uint64_t command_tail;
  uint64_t event_head;
  uint64_t padding[13];
} HlDeviceWords;

typedef struct {
  HlFrontendWords frontend;
  HlDeviceWords device;
} HlSlotHeader;

// ---- The status region, which every connection may read. ----

typedef struct {
  uint64_t checksum;
  uint64_t heartbeat;
  uint64_t draining;
  uint64_t steps;
  uint64_t running;
  uint64_t waiting;
  uint64_t total_blocks;
  uint64_t free_blocks;    // held by no request, whether cached or not
  uint64_t cached_blocks;  // that have a name, whether held or not
  uint64_t computed_tokens;
  uint64_t cache_hit_tokens;
  uint64_t generated_tokens;
  uint64_t finished_requests;
  uint64_t preemptions;
  uint64_t connections;
  uint64_t block_log_head;
} HlStatus;

enum { HL_BLOCK_STORED = 1, HL_BLOCK_REMOVED = 2 };

// Entry n lies at n % HL_BLOCK_LOG_ENTRIES. Its checksum covers n, so a later lap is noticed.
typedef struct {
  uint32_t change;
  uint32_t checksum;
  HlName name;
} HlBlockLogEntry;

typedef struct {
  HlStatus status;
  HlBlockLogEntry block_log[HL_BLOCK_LOG_ENTRIES];
} HlStatusRegion;

#ifdef __cplusplus
static_assert(sizeof(HlRecordHeader) == 8 && sizeof(HlHandle) == 8 && sizeof(HlName) == 16, "");
static_assert(sizeof(HlSampling) == 48 && sizeof(HlRequest) == 128, "");
static_assert(sizeof(HlPayload) == 24 && sizeof(HlCancel) == 16 && sizeof(HlBias) == 8, "");
static_assert(sizeof(HlToken) == 32 && sizeof(HlLogprob) == 8 && sizeof(HlFinal) == 24, "");
static_assert(sizeof(HlSlotHeader) == 256 && sizeof(HlStatus) == 128, "");
static_assert(sizeof(HlBlockLogEntry) == 24, "");
HL_ASSERT_OFFSET(HlRecordHeader, checksum, 4);
HL_ASSERT_OFFSET(HlSampling, temperature, 16);
HL_ASSERT_OFFSET(HlSampling, min_tokens, 40);
HL_ASSERT_OFFSET(HlRequest, tenant, 16);
HL_ASSERT_OFFSET(HlRequest, sampling, 32);
HL_ASSERT_OFFSET(HlRequest, prompt_tokens, 80);
HL_ASSERT_OFFSET(HlRequest, priority, 104);
HL_ASSERT_OFFSET(HlRequest, kv_source, 112);
HL_ASSERT_OFFSET(HlRequest, account, HL_SHORT_REQUEST_BYTES);
HL_ASSERT_OFFSET(HlPayload, first_word, 16);
HL_ASSERT_OFFSET(HlToken, position, 16);
HL_ASSERT_OFFSET(HlToken, chosen, 24);
HL_ASSERT_OFFSET(HlFinal, reason, 16);
HL_ASSERT_OFFSET(HlFrontendWords, event_tail, 8);
HL_ASSERT_OFFSET(HlFrontendWords, heartbeat, 24);
HL_ASSERT_OFFSET(HlFrontendWords, farewell, 32);
HL_ASSERT_OFFSET(HlSlotHeader, device, 128);
HL_ASSERT_OFFSET(HlDeviceWords, event_head, 16);
HL_ASSERT_OFFSET(HlStatus, block_log_head, 120);
HL_ASSERT_OFFSET(HlStatusRegion, block_log, 128);
#endif
