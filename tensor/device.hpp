// Where a trainer's numbers live, on the host or a GPU, and the few *passes* that the trainer makes over them
// there. A pass is one element-wise operation on one tensor. A `Device` owns the memory, and an `Engine`
// queues passes on it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"

namespace fedring::tensor {

/// A point in a GPU's queue of work. Any thread may use an Event.
class Event {
 public:
  virtual ~Event() = default;
  [[nodiscard]] virtual bool passed() const = 0;
  virtual void wait() const = 0;
};

/// Null on the host, where work is done when its call returns.
using Marker = std::shared_ptr<const Event>;

/// What the passes since the last `settle` have found.
struct Findings {
  /// A caller gives each pass a *tag* that identifies its tensor. This is the highest tag of a pass that met
  /// NaN or Inf, or 0 if none did.
  std::uint32_t non_finite = 0;
  std::uint64_t fingerprint = 0;
};

/// A queue of passes, which run in order. The engine keeps their buffers alive until `settle`, but the caller
/// must keep strided memory alive. One thread at a time may use an engine. A GPU's errors are RunErrors.
class Engine {
 public:
  virtual ~Engine() = default;

  // In `pack` and `unpack`, a GPU's engine also takes a flat buffer on the host, which costs the GPU one
  // window of memory at most. Both types are floats, or neither is.

  /// out = scale * in, in row-major order and as `type`. NaN or Inf in the result reports `tag` in
  /// `non_finite`. `in` may lie in `out` already.
  virtual void pack(const Buffer& out, Dtype type, const Strided& in, double scale, std::uint32_t tag) = 0;
  virtual void unpack(const Strided& out, const Buffer& in, Dtype type) = 0;

  /// Fills with zeros, or if `lowest` with the type's lowest value, which changes no maximum.
  virtual void fill(const Buffer& out, Dtype type, bool lowest) = 0;
  /// Adds a sum over the 32-bit words of `in` to `Findings::fingerprint`. The sum is the same on every
  /// device.
  virtual void fingerprint(const Buffer& in) = 0;
  /// Copies between the device and the host, or within either.
  virtual void copy(const Buffer& out, const Buffer& in) = 0;

  /// The point after all that is queued so far.
  virtual Marker mark() = 0;
  /// Holds back later passes until another queue has reached `marker`.
  virtual void follow(const Marker& marker) = 0;
  /// Waits for all that is queued.
  virtual Findings settle() = 0;

  /// The CUDA stream, for queueing other work in between.
  virtual void* stream() = 0;
  /// Queues later passes in the caller's CUDA stream, after those that are queued so far.
  virtual void use_stream(void* stream) = 0;
};

/// Any thread may use a Device.
class Device {
 public:
  virtual ~Device() = default;

  /// The GPU's UUID. Empty for the host.
  [[nodiscard]] virtual std::string identity() const = 0;
  [[nodiscard]] bool is_gpu() const { return !identity().empty(); }
  /// The name to show in messages.
  [[nodiscard]] virtual std::string name() const = 0;
  virtual Pool& memory() = 0;
  /// Host memory that the device copies to and from at full speed.
  virtual Pool& staging() = 0;
  /// A new engine, with a stream of its own. The device must outlive the engine.
  virtual std::unique_ptr<Engine> engine() = 0;
  /// Makes this GPU the calling thread's current one, for good.
  virtual void adopt_thread() = 0;
};

std::shared_ptr<Device> open_host();

// `open_gpu` and `count_gpus` throw InputError, with the cause, if there is no such GPU, no driver, or no
// CUDA in this build.

std::shared_ptr<Device> open_gpu(int ordinal);
/// At least 1.
int count_gpus();

}  // namespace fedring::tensor
