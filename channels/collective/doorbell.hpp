// How processes on one host wake each other, and hand over a descriptor. It is a datagram socket whose name
// is in no file system, so it vanishes with its process.
#pragma once

#include <optional>
#include <string>

#include "channels/runtime/loop.hpp"

namespace fedring::channels {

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

  /// What others ring. It includes a secret, so a stranger on the host cannot hand this one a descriptor.
  [[nodiscard]] const std::string& address() const { return address_; }

  /// Never blocks. Returns false if that doorbell is gone.
  bool ring(const std::string& address,
            const Descriptor* gift = nullptr) const;  // NOLINT(modernize-use-nodiscard)
  /// Clears the rings so far, and gives the descriptor if one came with them.
  std::optional<Descriptor> answer();
  void when_rung(Callback callback) { watch_.when_readable(std::move(callback)); }

 private:
  Descriptor socket_;
  std::string address_;
  ReadWatch watch_;
};

/// Equal for processes whose doorbells reach each other. FEDRING_HOST tells apart those that should not share
/// memory.
std::string host_identity();

}  // namespace fedring::channels
