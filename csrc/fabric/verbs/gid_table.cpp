// A port's GID table is up to 1,024 files, nearly all unused. Python would wait for the GIL after
// each system call, which beside a busy event loop takes longer than a connection may.
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "fabric/verbs/api.h"

namespace {

// An unused entry of an InfiniBand table keeps the subnet prefix.
constexpr std::string_view kEmpty[] = {"0000:0000:0000:0000:0000:0000:0000:0000",
                                       "fe80:0000:0000:0000:0000:0000:0000:0000"};

// The kernel may also refuse to read an unused entry.
bool is_used(int folder, const char* name) {
  const int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  char text[kEmpty[0].size()];
  const ssize_t bytes = read(fd, text, sizeof text);
  close(fd);
  if (bytes <= 0) return false;
  const std::string_view gid(text, size_t(bytes));
  return gid != kEmpty[0] && gid != kEmpty[1];
}

}  // namespace

uint32_t hl_verbs_used_gids(const char* folder, uint32_t* indexes, uint32_t room) {
  DIR* const entries = opendir(folder);
  if (!entries) return 0;
  uint32_t count = 0;
  for (const dirent* entry; count < room && (entry = readdir(entries));) {
    char* end;
    const auto index = uint32_t(strtoul(entry->d_name, &end, 10));
    if (*end == 0 && is_used(dirfd(entries), entry->d_name)) indexes[count++] = index;
  }
  closedir(entries);
  return count;
}
