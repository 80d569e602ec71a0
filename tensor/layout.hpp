// Where each named tensor lies in the flat buffers that a model travels and is stored in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/dtype.hpp"

namespace fedring::tensor {

std::size_t size_of(Dtype dtype);
bool is_float(Dtype dtype);
/// The *wide type*, in which sums of `dtype` are made: fp32 for the 16-bit floats, and otherwise `dtype`.
Dtype wide(Dtype dtype);

/// The name that safetensors uses, such as "F32".
std::string_view name_of(Dtype dtype);
std::optional<Dtype> dtype_named(std::string_view name);

std::string_view name_of(Kind kind);
std::optional<Kind> kind_named(std::string_view name);

struct Spec {
  std::string name;
  Dtype dtype = Dtype::f32;
  std::vector<std::uint64_t> shape;  ///< Empty for a scalar.
  Kind kind = Kind::parameter;
  std::vector<std::string> aliases;  ///< The other names of a tied tensor.
  /// The tensor's type in a file, if fedring has no arithmetic for that type. In memory, complex numbers are
  /// pairs of fp32 along a last axis, and 8-bit floats are bytes.
  std::optional<std::string> stored_as;
};

/// Neighbouring tensors of one type and kind, which one pass of arithmetic can serve.
struct Section {
  Dtype dtype = Dtype::f32;
  Kind kind = Kind::parameter;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

/// Tensors packed without gaps, in order of type, kind and name, with "layer.2" before "layer.10". The order
/// does not depend on who lists the tensors, so all sites agree on it.
class Layout {
 public:
  struct Entry {
    Spec spec;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  static constexpr std::uint64_t max_bytes = std::uint64_t{1} << 40U;

  Layout() = default;
  /// Throws InputError if a name is repeated or the total exceeds `max_bytes`.
  explicit Layout(std::vector<Spec> specs);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// The entry with that type, kind and name, or null.
  [[nodiscard]] const Entry* find(const Spec& spec) const;
  /// No section is empty.
  [[nodiscard]] const std::vector<Section>& sections() const { return sections_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// The runs of integer and boolean tensors that have one element each, in order.
  [[nodiscard]] std::vector<Section> counters() const { return integer_runs(false); }
  /// The runs of integer and boolean tensors that have several elements each.
  [[nodiscard]] std::vector<Section> integer_arrays() const { return integer_runs(true); }

  /// The same entries and sections, each in its wide type.
  [[nodiscard]] Layout widened() const;

 private:
  [[nodiscard]] std::vector<Section> integer_runs(bool of_arrays) const;

  std::vector<Entry> entries_;
  std::vector<Section> sections_;
  std::uint64_t bytes_ = 0;
};

}  // namespace fedring::tensor
