// Copies between the user's tensors, wherever and however they lie, and the library's flat buffers.
// It runs on the user's thread. A call throws InputError if a tensor's memory does not fit the tensor.
#pragma once

#include <optional>

#include "job/tensors.hpp"
#include "tensor/strided.hpp"
#include "trainer/formats.hpp"
#include "trainer/model.hpp"

namespace fedring::trainer {

class Packer {
 public:
  struct Change {
    tensor::Buffer data;
    // The first of each kind that has gained NaN or Inf.
    std::optional<std::string> spoilt_parameter;
    std::optional<std::string> spoilt_buffer;
  };

  Packer(std::vector<Tensor> tensors, bool needs_gradients, tensor::Pool& pool);

  std::span<Tensor> tensors() { return tensors_; }
  [[nodiscard]] const job::Tensors& description() const { return description_; }
  [[nodiscard]] const Formats& formats() const { return formats_; }

  tensor::Weights pack_weights();
  void unpack_weights(const tensor::Weights& weights);
  Change change_since(const tensor::Buffer& start);
  [[nodiscard]] std::uint64_t hash_of_parameters(const Change& change) const;
  void require_unchanged(const tensor::Frozen& frozen);

  tensor::Buffer pack_gradient();
  [[nodiscard]] bool is_finite(const tensor::Buffer& gradient) const;
  void unpack_gradient(const tensor::Buffer& gradient);

 private:
  Tensor& tensor_of(const tensor::Spec& spec) { return tensors_[index_.at(spec.name)]; }
  tensor::Strided values_of(const tensor::Spec& spec);
  tensor::Strided gradient_of(const tensor::Spec& spec);
  tensor::Buffer pack(const tensor::Layout& layout);
  void unpack(const tensor::Layout& layout, const tensor::Buffer& flat);
  std::span<std::byte> scratch(std::size_t bytes);
  /// The tensor's own memory if it is packed, and otherwise a copy that lasts until the next call.
  std::span<const std::byte> in_order(const tensor::Strided& tensor);
  [[nodiscard]] std::span<float> reach_in(const tensor::Buffer& gradient) const;

  std::vector<Tensor> tensors_;
  job::Tensors description_;
  Formats formats_;
  std::map<std::string, std::size_t> index_;
  tensor::Pool& pool_;
  tensor::Buffer scratch_;
  std::uint64_t frozen_hash_ = 0;  // Of what the user's tensors hold.
};

}  // namespace fedring::trainer
