#include "channels/collective/doorbell.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "channels/runtime/forks.hpp"
#include "channels/runtime/random_word.hpp"
#include "diagnostics/error.hpp"
#include "tensor/hash.hpp"

namespace fedring::channels {
namespace {

// An address is the socket's name, which anyone on the host can list, and then the secret.
constexpr std::size_t name_bytes = 24;
constexpr std::size_t secret_bytes = 16;

struct SocketName {
  explicit SocketName(const std::string& address) { address.copy(&name.sun_path[1], name_bytes); }

  sockaddr_un name{.sun_family = AF_UNIX};  // A leading 0 keeps the name out of the file system.
  socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name_bytes;
};

/// A datagram with the secret, and room for one descriptor.
struct Datagram {
  std::array<char, secret_bytes> secret{};
  iovec part{secret.data(), secret.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Descriptor::Descriptor(int number, const char* purpose) : number_(number) {
  if (number < 0) throw RunError(fmt::format("cannot make {}: {}", purpose, system_cause()));
}

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Doorbell::Doorbell(Loop& loop)
    : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "a local socket"),
      address_("fedring-" + random_word() + random_word()),
      watch_(loop, socket_.number()) {
  keep_from_children(socket_.number());
  const SocketName own(address_);
  if (::bind(socket_.number(), reinterpret_cast<const sockaddr*>(&own.name), own.size) != 0)
    throw RunError("cannot name a local socket: " + system_cause());
}

bool Doorbell::ring(const std::string& address, const Descriptor* attached) const {
  if (address.size() != name_bytes + secret_bytes) return false;
  SocketName other(address);
  Datagram datagram;
  address.copy(datagram.secret.data(), secret_bytes, name_bytes);
  datagram.header.msg_name = &other.name;
  datagram.header.msg_namelen = other.size;
  if (attached != nullptr) {
    cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    *rights = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int number = attached->number();
    std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  } else {
    datagram.header.msg_controllen = 0;
  }
  if (::sendmsg(socket_.number(), &datagram.header, 0) >= 0) return true;
  return errno == EAGAIN && attached == nullptr;  // Its queue is full of wake-ups already.
}

std::optional<Descriptor> Doorbell::answer() {
  std::optional<Descriptor> attached;
  while (true) {
    Datagram datagram;
    if (::recvmsg(socket_.number(), &datagram.header, MSG_CMSG_CLOEXEC) < 0) return attached;
    const cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int)))
      continue;
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    Descriptor received(number, "use of a descriptor");
    if (address_.ends_with(std::string_view(datagram.secret.data(), secret_bytes)))
      attached.emplace(std::move(received));
  }
}

std::string host_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  if (boot.empty() || unknown) return random_word();
  const char* name = std::getenv("FEDRING_HOST");
  const std::string text = boot + network + (name != nullptr ? name : "");
  return fmt::format("{:016x}", tensor::hash(std::as_bytes(std::span(text))));
}

}  // namespace fedring::channels
