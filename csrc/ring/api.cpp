#include "ring/api.h"

#include "ring/kv_words.h"
#include "ring/ring.h"
#include "ring/siphash.h"

namespace {

// For memory that the device may be writing.
template <class Record>
struct Snapshot {
  uint64_t words[sizeof(Record) / hl::kWordBytes];

  explicit Snapshot(const Record& shared) {
    const auto* from = reinterpret_cast<const uint64_t*>(&shared);
    for (uint64_t& word : words) word = hl::load_counter(from++);
  }
  Record record() const { return hl::from_words<Record>(words); }
};

template <class Page>
int copy_page(const Page* page, Page* copy) {
  const Snapshot<Page> seen(*page);
  *copy = seen.record();
  return copy->checksum == hl::status_checksum(seen.words);
}

}  // namespace

uint64_t hl_slot_bytes(const HlSlotShape* shape) { return hl::slot_bytes(*shape); }

uint64_t hl_load_counter(const uint64_t* word) { return hl::load_counter(word); }

void hl_store_counter(uint64_t* word, uint64_t value) { hl::store_counter(word, value); }

int hl_copy_status(const HlStatus* page, HlStatus* copy) { return copy_page(page, copy); }

int hl_copy_load(const HlLoad* page, HlLoad* copy) { return copy_page(page, copy); }

uint32_t hl_copy_block_log(const HlStatusRegion* region, const HlContentsLog* log, uint64_t first,
                           uint32_t count, HlBlockLogEntry* entries, HlBlockContents* contents) {
  for (uint32_t i = 0; i < count; i++) {
    const uint64_t number = first + i, at = number % HL_BLOCK_LOG_ENTRIES;
    const HlBlockLogEntry& entry = entries[i] = Snapshot(region->block_log[at]).record();
    if (entry.checksum != hl::block_log_checksum(number, entry.change, entry.name)) return i;
    if (entry.change != HL_BLOCK_STORED) continue;
    const Snapshot seen(log->entries[at]);
    contents[i] = seen.record();
    if (contents[i].checksum != hl::contents_checksum(number, seen.words)) return i;
  }
  return count;
}

uint32_t hl_count_intact_entries(const HlBlockLogEntry* entries, uint64_t first, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    const HlBlockLogEntry& entry = entries[i];
    if (entry.checksum != hl::block_log_checksum(first + i, entry.change, entry.name)) return i;
  }
  return count;
}

HlDirectoryLayout hl_directory_layout(uint32_t blocks, uint32_t entries) {
  return hl::directory_layout(blocks, entries);
}

HlName hl_keyed_hash(HlName key, const uint8_t* data, size_t bytes) {
  hl::SipHash hash(key);
  uint64_t word = 0;
  for (size_t i = 0; i < bytes; i++) {
    word |= uint64_t(data[i]) << i % 8 * 8;
    if (i % 8 == 7) {
      hash.absorb(word);
      word = 0;
    }
  }
  return hash.finish(word, bytes);
}

void hl_name_blocks(HlName key, HlName tenant, const uint32_t* tokens, size_t blocks,
                    HlName* names) {
  HlName parent = tenant;
  for (size_t i = 0; i < blocks; i++) {
    names[i] = parent = hl::name_block(key, parent, tokens + i * HL_BLOCK_TOKENS);
  }
}
