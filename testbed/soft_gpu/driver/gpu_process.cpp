#include "driver/gpu_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

namespace soft_gpu {
namespace {

std::string program_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(program_path), &library);
  const std::string path = library.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "hostless-soft-gpu";
}

// Clear of the numbers that the child's descriptors are about to get.
File raised(const File& file) {
  return File(fcntl(file.fd(), F_DUPFD_CLOEXEC, Link::kMailboxFd + 1));
}

pid_t spawn(const File& socket, const File& mailbox) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket.fd(), Link::kSocketFd);
  posix_spawn_file_actions_adddup2(&files, mailbox.fd(), Link::kMailboxFd);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // In a group of its own, it goes on when the host's whole job is stopped.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::string path = program_path();
  char* words[] = {path.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, path.c_str(), &files, &attributes, words, environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error) refuse(CUDA_ERROR_OPERATING_SYSTEM, "cannot start ", path, ": ", std::strerror(error));
  return pid;
}

}  // namespace

GpuProcess::GpuProcess() {
  int ends[2];
  check_system(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "make a socket");
  File ours(ends[0]), theirs(ends[1]), mailbox = memory_file("soft-gpu-mailbox", sizeof(Status));
  link_ = std::make_unique<Link>(std::move(ours), raised(mailbox));
  pid_ = spawn(raised(theirs), raised(mailbox));
}

void GpuProcess::end() {
  if (!pid_) return;
  link_->status().fault = CUDA_ERROR_CONTEXT_IS_DESTROYED;
  // If the program has reaped it already, the number may be a stranger's.
  if (waitpid(pid_, nullptr, WNOHANG) == 0) {
    kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }
  pid_ = 0;
}

void GpuProcess::check() {
  if (const CUresult fault = status().fault) refuse(fault);
  pollfd hung_up{link_->socket_fd(), 0, 0};
  if (poll(&hung_up, 1, 0) > 0) lost();
}

void GpuProcess::lost() {
  link_->status().fault = CUDA_ERROR_UNKNOWN;
  refuse(CUDA_ERROR_UNKNOWN, "the GPU's process has ended");
}

Reader GpuProcess::exchange(const std::string& message, const File& attached) {
  std::optional<Link::Message> answer;
  if (link_->send(message, attached.fd())) answer = link_->receive();
  if (!answer) lost();
  Reader reply(std::move(answer->bytes));
  const auto code = reply.take<CUresult>();
  const auto why = reply.take<std::string>();
  // A launch does not report its own fault, however soon that comes.
  if (code == CUDA_SUCCESS) return reply;
  check();
  refuse(code, why);
}

}  // namespace soft_gpu
