// Follows the host's leases, watches each frontend, and drains the command rings.
#pragma once

#include "scheduler/commands.h"
#include "scheduler/late_masks.h"

namespace hl {

// The state in which an open connection must now be closed, or HL_SLOT_OPEN.
HL_FN uint32_t verdict(const HlSchedulerConfig& config, const Connection& connection) {
  if (connection.left) return HL_SLOT_LEFT;
  if (connection.silent_ns > config.heartbeat_timeout_ns) return HL_SLOT_SILENT;
  if (connection.unreadable_ns > config.unreadable_timeout_ns) return HL_SLOT_CORRUPT;
  return HL_SLOT_OPEN;
}

HL_FN void follow_lease(State& s, uint32_t index) {
  Connection& connection = s.connections[index];
  const uint64_t lease = load_counter(&s.control->lease[index]);
  if (lease == connection.lease) return;
  if (connection.open()) close_connection(s, index, HL_SLOT_REVOKED);
  if (connection.live_requests > 0) return;
  connection.publish();
  connection.clear_header_in_device_memory();
  const bool in_device_memory = lease % 2 && load_counter(&s.control->in_device_memory[index]);
  connection.take_lease(lease, in_device_memory, s.config.slot);
  connection.report(s.control->report[index], false);
  // One doorbell may have stood for both the lease and its first commands.
  if (connection.open()) connection.read_counters(s.config, 0);
  store_counter(&s.control->lease_taken[index], lease);
}

// Copies the next record to private memory, and returns its size; 0 if it fails its checks.
template <class Team>
HL_FN uint32_t fetch_record(Team& team, State& s, const Connection& connection) {
  const uint64_t offset = connection.command_tail;
  team.once([&] { s.record[0] = load_covered(connection.commands.at(offset)); });
  const auto header = from_words<HlRecordHeader>(s.record);
  if (!plausible(header, connection.command_head - offset)) return 0;
  const uint32_t checksum = sum(team, header.bytes / kWordBytes, [&](uint32_t i) {
    if (i > 0) s.record[i] = load_covered(connection.commands.at(offset + i * kWordBytes));
    return record_term(connection.lease, offset, i, s.record[i]);
  });
  return checksum == header.checksum ? header.bytes : 0;
}

template <class Team>
HL_FN void drain(Team& team, State& s, uint32_t index) {
  Connection& connection = s.connections[index];
  while (connection.open() && connection.command_tail < connection.command_head) {
    const uint32_t bytes = fetch_record(team, s, connection);
    if (bytes == 0) return team.once([&] { connection.unreadable = true; });
    const bool lawful = handle_command(team, s, index);
    team.once([&] {
      connection.command_tail += bytes;
      connection.unreadable_ns = 0;
      if (!lawful) close_connection(s, index, HL_SLOT_MISUSED);
    });
  }
}

// The next plan or commit publishes what this did.
template <class Team>
HL_FN void poll(Team& team, State& s, uint64_t now_ns) {
  const HlSchedulerConfig& config = s.config;
  const uint64_t elapsed_ns = now_ns - s.polled_at_ns;
  const uint32_t in_need = sum(team, config.connections, [&](uint32_t index) {
    Connection& connection = s.connections[index];
    if (connection.open()) connection.read_counters(config, elapsed_ns);
    return uint32_t(load_counter(&s.control->lease[index]) != connection.lease ||
                    (connection.open() && (connection.command_tail < connection.command_head ||
                                           verdict(config, connection) != HL_SLOT_OPEN)));
  });
  team.once([&] {
    s.polled_at_ns = now_ns;
    s.command = load_counter(&s.control->command);
  });
  watch_late_masks(team, s, elapsed_ns);
  if (in_need == 0) return;

  for (uint32_t index = 0; index < config.connections; index++) {
    team.once([&] {
      follow_lease(s, index);
      const uint32_t state = verdict(config, s.connections[index]);
      if (s.connections[index].open() && state != HL_SLOT_OPEN) close_connection(s, index, state);
    });
    drain(team, s, index);
  }
}

}  // namespace hl
