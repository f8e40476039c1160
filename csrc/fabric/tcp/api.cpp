#include "fabric/tcp/api.h"

#include <system_error>

#include "fabric/tcp/endpoint.h"
#include "fabric/tcp/target.h"

HlEndpoint* hl_tcp_connect(int socket_fd) { return new hl::TcpEndpoint(socket_fd); }

HlTarget* hl_tcp_expose(int socket_fd, const HlRegion* regions, uint32_t count, int doorbell_fd,
                        int blocks_fd) {
  try {
    return new hl::TcpTarget(socket_fd, {regions, regions + count}, doorbell_fd, blocks_fd);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return nullptr;
  }
}
