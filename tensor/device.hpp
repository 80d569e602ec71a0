// Where a trainer's numbers live, the host or a GPU, and the few passes that it makes over them there.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"

namespace fedring::tensor {

/// A point in a GPU's queue of work. Any thread may use it.
class Event {
 public:
  virtual ~Event() = default;
  [[nodiscard]] virtual bool passed() const = 0;
  virtual void wait() const = 0;
};

/// Null on the host, where work is done when its call returns.
using Marker = std::shared_ptr<const Event>;

/// What the passes since the last `settle` came upon. A tag is 0 for none, and else the highest.
struct Findings {
  std::uint32_t non_finite_parameter = 0;
  std::uint32_t non_finite_buffer = 0;
  std::uint64_t fingerprint = 0;
};

/// A queue of passes, which run in order. It keeps their buffers until `settle`; strided memory is the
/// caller's to keep. One thread at a time may use it. A GPU's errors are RunErrors.
class Engine {
 public:
  virtual ~Engine() = default;

  // For these two, a GPU's engine also takes a flat buffer on the host. Both types are floats, or neither is.

  /// out = scale * in, in row-major order and as `type`. NaN or Inf in it makes `tag` a spoilt parameter.
  /// `in` may lie in `out` already.
  virtual void pack(const Buffer& out, Dtype type, const Strided& in, double scale, std::uint32_t tag) = 0;
  virtual void unpack(const Strided& out, const Buffer& in, Dtype type) = 0;

  /// A float tensor's term in the round's mean, in its wide type.
  virtual void delta(const Buffer& out, const Strided& after, const Buffer& before, Kind kind,
                     std::uint32_t tag) = 0;
  /// With zeros, or with what changes no maximum.
  virtual void fill(const Buffer& out, Dtype type, bool lowest) = 0;
  /// Adds a sum over these 32-bit words to the findings. It is the same on every device.
  virtual void fingerprint(const Buffer& in) = 0;
  /// Between the device and the host, or within either.
  virtual void copy(const Buffer& out, const Buffer& in) = 0;

  /// The point after all that is queued so far.
  virtual Marker mark() = 0;
  /// Holds back later passes until that point of another queue.
  virtual void follow(const Marker& marker) = 0;
  /// Waits for all that is queued.
  virtual Findings settle() = 0;

  /// The CUDA stream, for queueing other work in between.
  virtual void* stream() = 0;
  /// Goes on in the caller's CUDA stream.
  virtual void use_stream(void* stream) = 0;
};

/// Any thread may use it.
class Device {
 public:
  virtual ~Device() = default;

  /// The GPU's UUID. Empty for the host.
  [[nodiscard]] virtual std::string identity() const = 0;
  [[nodiscard]] bool is_gpu() const { return !identity().empty(); }
  /// For people.
  [[nodiscard]] virtual std::string name() const = 0;
  virtual Pool& memory() = 0;
  /// Host memory that the device copies to and from at full speed.
  virtual Pool& staging() = 0;
  /// With a stream of its own. The device must outlive it.
  virtual std::unique_ptr<Engine> engine() = 0;
  /// Makes it the calling thread's current GPU, for good.
  virtual void adopt_thread() = 0;
};

std::shared_ptr<Device> open_host();

// These two throw InputError, with the cause, if there is no such GPU, no driver, or no CUDA in this build.

std::shared_ptr<Device> open_gpu(int ordinal);
/// At least 1.
int count_gpus();

}  // namespace fedring::tensor
