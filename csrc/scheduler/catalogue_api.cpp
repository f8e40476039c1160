#include "scheduler/catalogue_api.h"

#include <new>

#include "scheduler/catalogue.h"

struct HlCatalogue : hl::Catalogue {
  HlDirectoryHead* head;
  HlStatusRegion* status;
};

namespace {

// Python's bytes need not be aligned.
HlName name_at(const void* names, uint32_t index = 0) {
  HlName name;
  memcpy(&name, static_cast<const uint8_t*>(names) + index * sizeof name, sizeof name);
  return name;
}

}  // namespace

uint64_t hl_catalogue_bytes(uint32_t blocks, uint32_t entries) {
  hl::Arena arena(nullptr);
  HlCatalogue measured{}, *itself;
  arena.carve(itself, 1);
  measured.carve(arena, blocks, entries);
  return arena.used();
}

HlCatalogue* hl_catalogue_start(void* workspace, void* directory, HlStatusRegion* status,
                                uint32_t blocks, uint32_t entries, const HlSurvivor* survivors,
                                uint32_t count) {
  hl::Arena arena(workspace);
  HlCatalogue* catalogue;
  arena.carve(catalogue, 1);
  new (catalogue) HlCatalogue{};
  catalogue->carve(arena, blocks, entries);
  catalogue->head = static_cast<HlDirectoryHead*>(directory);
  catalogue->status = status;
  catalogue->log.entries = status->block_log;
  catalogue->directory.attach(directory, hl::directory_layout(blocks, entries));
  catalogue->reset(survivors, count);
  return catalogue;
}

int64_t hl_catalogue_find(const HlCatalogue* catalogue, int tier, const void* name) {
  const uint32_t entry = catalogue->find(catalogue->tiers[tier], name_at(name));
  return entry == hl::kNone ? -1 : int64_t(entry);
}

uint32_t hl_catalogue_take(HlCatalogue* catalogue, int tier, uint32_t count, uint32_t* taken) {
  return catalogue->take(catalogue->tiers[tier], count, taken);
}

void hl_catalogue_publish(HlCatalogue* catalogue, uint32_t entry, const void* name) {
  catalogue->publish(entry, name_at(name));
}

void hl_catalogue_give_back(HlCatalogue* catalogue, uint32_t entry) { catalogue->give_back(entry); }

void hl_catalogue_pin(HlCatalogue* catalogue, uint32_t entry, int change) {
  catalogue->pins[entry] += change;
}

void hl_catalogue_drop(HlCatalogue* catalogue, uint32_t entry) { catalogue->drop(entry); }

uint64_t hl_catalogue_stamp(const HlCatalogue* catalogue, uint32_t entry) {
  return catalogue->stamps[entry];
}

void hl_catalogue_use(HlCatalogue* catalogue, const void* names, uint32_t count) {
  while (count > 0) catalogue->use(name_at(names, --count));
}

void hl_catalogue_report(HlCatalogue* catalogue, HlStatus* status, const HlLoad* load) {
  status->cached_blocks = catalogue->names_held;
  status->block_log_head = catalogue->log.head;
  hl::fence();  // the log's entries come before the head that covers them
  hl::store_page(catalogue->status->status, *status);
  hl::store_page(catalogue->head->load, *load);
}
