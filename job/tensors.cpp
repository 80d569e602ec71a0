#include "job/tensors.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

std::string describe(const TensorSpec& tensor) {
  return fmt::format("{} [{}]", printable(tensor.dtype), fmt::join(tensor.shape, ", "));
}

}  // namespace

std::uint64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{});
}

Tensors built_in_tensors(const Job& job) {
  Tensors tensors;
  if (const auto* synthetic = std::get_if<Synthetic>(&job.model)) {
    for (std::uint32_t i = 0; i < synthetic->tensors; ++i) {
      tensors.push_back({.name = fmt::format("tensors.{}", i), .shape = {synthetic->elements}});
    }
  } else if (const auto* mlp = std::get_if<Mlp>(&job.model)) {
    std::uint64_t in = mlp->inputs;
    for (std::size_t layer = 0; layer <= mlp->hidden.size(); ++layer) {
      const std::uint64_t out = layer < mlp->hidden.size() ? mlp->hidden[layer] : mlp->classes;
      tensors.push_back({.name = fmt::format("layers.{}.weight", layer), .shape = {out, in}});
      tensors.push_back({.name = fmt::format("layers.{}.bias", layer), .shape = {out}});
      in = out;
    }
  }
  return tensors;
}

std::optional<std::string> fault_in(const Tensors& tensors) {
  std::set<std::string_view> names;
  double parameters = 0;  // Whole numbers could overflow.
  for (const TensorSpec& tensor : tensors) {
    if (tensor.name == "__metadata__") return R"(safetensors reserves the name "__metadata__")";
    if (!utf8::is_valid(tensor.name)) return "a tensor's name is not UTF-8";
    if (!names.insert(tensor.name).second) return fmt::format("two tensors are named {}", quote(tensor.name));
    if (tensor.dtype != "F32")
      return fmt::format("tensor {} is {}; convert it to F32", quote(tensor.name), describe(tensor));
    parameters += std::accumulate(
        tensor.shape.begin(), tensor.shape.end(), 1.0,
        [](double product, std::uint64_t extent) { return product * static_cast<double>(extent); });
  }
  if (parameters <= static_cast<double>(most_parameters)) {
    return parameters > 0 ? std::nullopt : std::optional<std::string>("the model has no parameters");
  }
  return fmt::format("the model has {:.0f} parameters, and the limit is {}", parameters, most_parameters);
}

std::optional<std::string> difference(const Tensors& found, const Tensors& expected) {
  std::map<std::string_view, const TensorSpec*> unmatched;
  for (const TensorSpec& tensor : found) unmatched.emplace(tensor.name, &tensor);
  for (const TensorSpec& wanted : expected) {
    const auto match = unmatched.extract(wanted.name);
    if (!match) return fmt::format("tensor {} is missing", quote(wanted.name));
    if (*match.mapped() != wanted) {
      return fmt::format("tensor {} is {}, and the model's is {}", quote(wanted.name),
                         describe(*match.mapped()), describe(wanted));
    }
  }
  if (unmatched.empty()) return std::nullopt;
  return fmt::format("tensor {} is not in the model", quote(unmatched.begin()->first));
}

}  // namespace fedring::job
