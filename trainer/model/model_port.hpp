// Reads and writes fragments of the user's tensors. It runs on the user's thread.
//
// All that the library keeps of a model is on the host. Numbers cross from a GPU, or out of a tensor that is
// not packed, a window at a time. So the port needs the same little memory for any size of model.
#pragma once

#include <functional>

#include "trainer/model/local_model.hpp"
#include "update/fragment.hpp"

namespace fedring::trainer {

/// For each kind, the name of a tensor that has gained NaN or Inf.
struct NonFinite {
  std::optional<std::string> parameter;
  std::optional<std::string> buffer;

  void add(const NonFinite& more) {
    *this = {parameter ? parameter : more.parameter, buffer ? buffer : more.buffer};
  }
};

class ModelPort {
 public:
  /// `numbers` are valid during the call.
  using Visit = std::function<void(const update::Fragment::Piece&, tensor::In numbers)>;

  explicit ModelPort(LocalModel& local_model) : local_model_(local_model) {}

  // The buffers below are on the host, and each is the fragment's own.

  void read(const update::Fragment& fragment, const Visit& visit);
  void read(const update::Fragment& fragment, const tensor::Buffer& out);
  /// Fills `out` with what training has done to the fragment since it was `base`, as an update has it.
  NonFinite read_change(const update::Fragment& fragment, const tensor::Buffer& base,
                        const tensor::Buffer& out);
  /// On a GPU, this only queues the copies in the user's stream. `in` is kept until the engine settles.
  void queue_write(const update::Fragment& fragment, const tensor::Buffer& in);
  void write(const update::Fragment& fragment, const tensor::Buffer& in);

  /// Moves the fragment's floats to `global`, until `share` of their distance is left. Integers stay as they
  /// are. Where that would give NaN or Inf, as in a mask, the floats become `global`.
  void mix(const update::Fragment& fragment, const tensor::Buffer& global, double share);

  /// A hash of the fragment that is the same on every device, and that is worked out there.
  std::uint64_t fingerprint(const update::Fragment& fragment);

 private:
  /// Calls `pass` with each block of the user's tensor in the piece, and with the part of `place` for it.
  template <class Pass>
  void over_blocks(const update::Fragment& fragment, const update::Fragment::Piece& piece,
                   const tensor::Buffer& place, Pass pass);
  void queue_read(const update::Fragment& fragment, const update::Fragment::Piece& piece,
                  const tensor::Buffer& place);
  void queue_write(const update::Fragment& fragment, const update::Fragment::Piece& piece,
                   const tensor::Buffer& place);
  bool subtract(const tensor::Spec& spec, tensor::Out terms, tensor::In after, tensor::In before);

  LocalModel& local_model_;
  tensor::Engine& engine_ = *local_model_.engine;
  tensor::Buffer window_ = local_model_.device->staging().take(tensor::window_bytes);
  tensor::Buffer wide_;  // For the terms of 16-bit floats, before they are rounded.
};

}  // namespace fedring::trainer
