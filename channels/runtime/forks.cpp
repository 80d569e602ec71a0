#include "channels/runtime/forks.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace fedring::channels {
namespace {

/// The socket's inode, or 0 if the descriptor is not a socket. A descriptor's number is used again, but a
/// socket's inode is not.
ino_t inode_of(int descriptor) {
  struct stat facts{};
  return ::fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

class Registry {
 public:
  /// The registry is never destroyed, since a process may fork while it exits.
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  void add(int socket) {
    const std::scoped_lock lock(mutex_);
    if (const ino_t inode = inode_of(socket); inode != 0) inodes_[socket] = inode;
  }

 private:
  Registry() {
    ::pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] { instance().let_go(); });
  }

  // Runs in the child. It replaces the sockets with /dev/null, so that their numbers stay taken. Otherwise a
  // late close of such a number would hit a file of the child's own.
  void let_go() {
    const int nothing = ::open("/dev/null", O_RDWR | O_CLOEXEC);
    for (const auto& [socket, inode] : inodes_) {
      if (inode_of(socket) == inode) ::dup3(nothing, socket, O_CLOEXEC);
    }
    ::close(nothing);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::map<int, ino_t> inodes_;
};

}  // namespace

void keep_from_children(int socket) {
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);  // For children that are started without a fork.
  Registry::instance().add(socket);
}

}  // namespace fedring::channels
