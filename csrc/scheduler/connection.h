// The device's end of one connection. It trusts nothing in the slot, and so keeps its own counters.
#pragma once

#include "ring/ring.h"
#include "scheduler/config.h"

namespace hl {

// Time during which the device itself stood still says nothing about a frontend, so one poll
// counts for no more than a quarter of a time limit.
HL_FN uint64_t counted_against(uint64_t limit_ns, uint64_t elapsed_ns) {
  return lesser(elapsed_ns, limit_ns / 4);
}

struct Connection {
  void *host_memory, *device_memory;  // where its slot may lie; the second only on a GPU
  HlSlotHeader* slot;
  Ring commands, events;

  uint64_t lease;  // the epoch, while it is odd
  uint32_t state;
  uint32_t live_requests;
  bool paused;              // its event ring could not take another step's events
  uint64_t promised_bytes;  // of its event ring, to the tokens of the step that is planned

  uint64_t command_head, command_tail;
  uint64_t event_head, event_tail;
  uint64_t heartbeat, silent_ns;
  uint64_t unreadable_ns;
  bool left;        // its frontend has said farewell
  bool unreadable;  // the last look at its counters or its next record failed a check

  uint64_t published_state, published_command_tail, published_event_head, published_report;
  bool has_news;  // for the device's loop, which rings the doorbell and clears it

  // Forgets the last peer. A slot in the host's memory has had its header zeroed by the host.
  HL_FN void take_lease(uint64_t next, bool in_device_memory, const HlSlotShape& shape) {
    Connection fresh{};
    fresh.host_memory = host_memory;
    fresh.device_memory = device_memory;
    fresh.published_report = published_report;
    fresh.lease = next;
    fresh.state = next % 2 ? HL_SLOT_OPEN : HL_SLOT_UNSEEN;
    auto* const words = static_cast<uint64_t*>(in_device_memory ? device_memory : host_memory);
    fresh.slot = reinterpret_cast<HlSlotHeader*>(words);
    fresh.commands = {words + command_ring_offset() / kWordBytes, shape.command_ring_bytes};
    fresh.events = {words + event_ring_offset(shape) / kWordBytes, shape.event_ring_bytes};
    *this = fresh;
  }

  // Once its peer is revoked. The host cannot reach device memory to do this for the next one.
  HL_FN void clear_header_in_device_memory() {
    if (!device_memory || slot != device_memory) return;
    for (uint32_t i = 0; i < sizeof *slot / kWordBytes; i++) {
      store_covered(static_cast<uint64_t*>(device_memory) + i, 0);
    }
  }

  HL_FN bool open() const { return state == HL_SLOT_OPEN; }

  HL_FN const uint64_t* mask(const HlSlotShape& shape, uint32_t mask_slot) const {
    return reinterpret_cast<const uint64_t*>(slot) + mask_offset(shape, mask_slot) / kWordBytes;
  }

  HL_FN uint64_t event_room() const { return events.bytes - (event_head - event_tail); }

  // The command head comes first: a frontend acknowledges a final event before it uses that handle
  // again, so the event tail that follows is never too old for the commands that the head covers.
  HL_FN void read_counters(const HlSchedulerConfig& config, uint64_t elapsed_ns) {
    const HlFrontendWords& theirs = slot->frontend;
    const uint64_t head = load_counter(&theirs.command_head);
    const uint64_t tail = load_counter(&theirs.event_tail);
    const uint64_t check = load_counter(&theirs.event_tail_check);
    const uint64_t beat = load_counter(&theirs.heartbeat);
    left = load_counter(&theirs.farewell) == lease;

    silent_ns += counted_against(config.heartbeat_timeout_ns, elapsed_ns);
    if (beat != heartbeat) silent_ns = 0;
    heartbeat = beat;
    unreadable_ns += counted_against(config.unreadable_timeout_ns, elapsed_ns);
    if (!unreadable) unreadable_ns = 0;
    unreadable = !plausible(head, command_tail, command_tail + commands.bytes) ||
                 !plausible(tail, event_tail, published_event_head) ||
                 check != event_tail_check(lease, tail);
    command_head = unreadable ? command_tail : head;
    if (!unreadable) event_tail = tail;
  }

  HL_FN void append_final(HlHandle handle, uint32_t reason, uint32_t cached_tokens) {
    const HlFinal event{{HL_RECORD_FINAL, sizeof event, 0}, handle, reason, cached_tokens};
    events.put(lease, event_head, event);
    event_head += sizeof event;
  }

  HL_FN void publish() {
    publish_word(slot->device.command_tail, published_command_tail, command_tail);
    publish_word(slot->device.event_head, published_event_head, event_head);
    publish_word(slot->device.state, published_state, state);
  }

  HL_FN void report(uint64_t& word, bool draining) {
    const bool settled = draining && live_requests == 0 && event_tail == event_head;
    const uint64_t value = state + (settled ? HL_SETTLED : 0);
    if (value != published_report) store_counter(&word, published_report = value);
  }

 private:
  HL_FN void publish_word(uint64_t& word, uint64_t& published, uint64_t value) {
    if (value == published) return;
    store_counter(&word, value);
    published = value;
    has_news = true;
  }
};

}  // namespace hl
