// How processes on one host wake each other, and hand over a file descriptor. A doorbell is a datagram socket
// whose name is in no file system, so it vanishes with its process.
#pragma once

#include <optional>
#include <string>

#include "channels/runtime/loop.hpp"

namespace fedring::channels {

/// Owns a file descriptor.
class Descriptor {
 public:
  /// Throws RunError, with errno's cause, if `number` is negative.
  Descriptor(int number, const char* purpose);
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

class Doorbell {
 public:
  explicit Doorbell(Loop& loop);

  /// What other processes ring. The address includes a secret, so that an unrelated process on the host
  /// cannot hand this one a descriptor.
  [[nodiscard]] const std::string& address() const { return address_; }

  /// Never blocks. Returns false if the doorbell at `address` is gone.
  bool ring(const std::string& address,
            const Descriptor* attached = nullptr) const;  // NOLINT(modernize-use-nodiscard)
  /// Discards the wake-ups so far, and returns the descriptor if one came with them.
  std::optional<Descriptor> answer();
  void when_rung(Callback callback) { watch_.when_readable(std::move(callback)); }

 private:
  Descriptor socket_;
  std::string address_;
  ReadWatch watch_;
};

/// Equal for processes whose doorbells reach each other. Different values of FEDRING_HOST separate processes
/// that should not share memory.
std::string host_identity();

}  // namespace fedring::channels
