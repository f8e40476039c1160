#include "fabric/mover/api.h"

#include <system_error>

#include "fabric/mover/thread.h"

HlMoverThread* hl_mover_start(const HlMoverConfig* config) {
  try {
    return new HlMoverThread(*config);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return nullptr;
  }
}

void hl_mover_add_source(HlMoverThread* mover, uint32_t node, const HlDirectoryLayout* layout,
                         const HlMoverPort* ports, uint32_t count) {
  std::vector<hl::Port> owned(count);
  for (uint32_t i = 0; i < count; i++) {
    owned[i].endpoint.reset(ports[i].endpoint);
    owned[i].flusher.reset(ports[i].flusher);
  }
  mover->add_source(node, *layout, std::move(owned));
}

void hl_mover_remove_source(HlMoverThread* mover, uint32_t node) { mover->remove_source(node); }

uint32_t hl_mover_sources(HlMoverThread* mover, uint32_t* nodes, uint32_t most) {
  const std::vector<uint32_t> working = mover->sources();
  std::copy_n(working.begin(), std::min<size_t>(working.size(), most), nodes);
  return uint32_t(working.size());
}

void hl_mover_stop(HlMoverThread* mover) { delete mover; }
