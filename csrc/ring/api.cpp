#include "ring/api.h"

#include "ring/kv_words.h"
#include "ring/ring.h"
#include "ring/siphash.h"

namespace {

template <class Page>
int copy_page(const Page* page, Page* copy) {
  uint64_t words[hl::kStatusWords];
  for (uint32_t i = 0; i < hl::kStatusWords; i++) {
    words[i] = hl::load_counter(reinterpret_cast<const uint64_t*>(page) + i);
  }
  *copy = hl::from_words<Page>(words);
  return copy->checksum == hl::status_checksum(words);
}

}  // namespace

uint64_t hl_slot_bytes(const HlSlotShape* shape) { return hl::slot_bytes(*shape); }

uint64_t hl_load_counter(const uint64_t* word) { return hl::load_counter(word); }

void hl_store_counter(uint64_t* word, uint64_t value) { hl::store_counter(word, value); }

int hl_copy_status(const HlStatus* page, HlStatus* copy) { return copy_page(page, copy); }

int hl_copy_load(const HlLoad* page, HlLoad* copy) { return copy_page(page, copy); }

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
