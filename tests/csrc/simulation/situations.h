// Counts what the simulation has reached, so that a check cannot pass by never being put to use.
#pragma once

#include <cstdint>

// clang-format off
#define HL_FOR_EACH_SITUATION(X) \
  X(short_request) X(overtook) X(priority_raised) X(tenants_contended) \
  X(stopped) X(reached_length) X(cancelled) X(returned) X(invalid) X(too_large) X(draining) \
  X(not_finite) X(no_new_tokens) X(prompt_scored) X(alternatives) X(cache_hit) X(resumed) \
  X(several_records) X(out_of_handles) X(out_of_pages) X(command_ring_full) \
  X(command_ring_wrapped) X(event_ring_wrapped) X(cancel_while_arriving) \
  X(cancel_with_ring_full) X(ended_in_flight) X(preempted) X(evicted) X(block_shared) \
  X(seats_full) X(chunked) X(token_budget_full) X(logit_budget_full) X(ran_beside_paused) \
  X(device_stalled) X(torn_counter) X(torn_record) X(device_retried) X(frontend_retried) \
  X(closed_silent) X(closed_corrupt) X(closed_misused) X(revoked) X(slot_reused) \
  X(nonsense_answered) X(masked_token) X(empty_mask) X(out_of_mask_slots) X(mask_torn) \
  X(mask_stale) X(ran_beside_late_mask) X(late_mask_preempted) X(mask_overdue) \
  X(draft_accepted) X(draft_rejected) X(draft_filled_block) X(rejected_at_block_end) \
  X(stopped_in_draft) X(draft_reached_length) X(failed_in_draft) X(failed_after_rejection) \
  X(draft_cancelled) X(drafts_out_of_room) X(draft_beside_prompt)

// Those that take several engines.
#define HL_FOR_EACH_KV_SITUATION(X) \
  X(block_pulled) X(followed_to_the_end) X(landed_in_part) X(next_instalment) X(several_pulls) \
  X(ran_beside_pull) X(pulled_a_twin) X(took_anothers_block) X(waited_for_anothers_pull) \
  X(waited_for_room) X(gave_up_unserved) X(pull_missed) X(pull_abandoned) X(block_rejected) \
  X(cancelled_in_pull) X(preempted_in_pull) X(landed_after_withdrawal) \
  X(source_unknown) X(source_overstated) X(source_restarted) X(source_dropped) X(source_crashed) \
  X(destination_crashed) X(mover_stalled) X(ended_beside_frozen_mover) X(read_overtook) \
  X(block_read_in_pieces) X(blocks_merged) X(read_on_several_ports) X(flushed) \
  X(cut_while_reading) X(closed_while_reading)
// clang-format on

namespace hl::test {

struct Situations {
#define HL_COUNTER(name) uint64_t name = 0;
  HL_FOR_EACH_SITUATION(HL_COUNTER)
  HL_FOR_EACH_KV_SITUATION(HL_COUNTER)
#undef HL_COUNTER
};

inline Situations reached;

}  // namespace hl::test
