// The user's tensors: their descriptions, and where their numbers are at present. It runs on the user's
// thread. A call throws InputError if a tensor's memory does not fit the tensor.
#pragma once

#include "job/tensors.hpp"
#include "tensor/layout.hpp"
#include "tensor/strided.hpp"
#include "trainer/api/model.hpp"

namespace fedring::trainer {

class UserTensors {
 public:
  /// `tables` are only added to `description()`.
  UserTensors(std::vector<Tensor> tensors, job::Tensors tables);

  std::span<Tensor> all() { return tensors_; }
  /// With the shapes that this process holds.
  [[nodiscard]] const std::vector<tensor::Spec>& specs() const { return specs_; }
  /// With the shapes that the whole model has, as `description` does.
  [[nodiscard]] const std::vector<tensor::Spec>& whole_specs() const { return whole_specs_; }
  [[nodiscard]] const job::Tensors& description() const { return description_; }
  /// The GPU that the tensors are on. Empty for host memory.
  [[nodiscard]] std::optional<int> device() const { return device_; }

  [[nodiscard]] std::size_t index_of(const std::string& name) const { return index_.at(name); }
  [[nodiscard]] const std::optional<TensorShard>& shard_of(const std::string& name) const {
    return tensors_[index_of(name)].shard;
  }
  [[nodiscard]] bool is_sharded() const;
  [[nodiscard]] tensor::Strided values_of(const std::string& name) const;
  [[nodiscard]] tensor::Strided gradient_of(std::size_t index) const;

 private:
  [[nodiscard]] tensor::Strided view_of(const Memory& memory, const tensor::Spec& spec, bool right_type,
                                        const char* what) const;

  std::vector<Tensor> tensors_;
  std::vector<tensor::Spec> specs_;
  std::vector<tensor::Spec> whole_specs_;
  job::Tensors description_;
  std::map<std::string, std::size_t> index_;
  std::optional<int> device_;
};

}  // namespace fedring::trainer
