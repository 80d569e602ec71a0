// Where each named tensor lies in the one flat buffer that a model travels and is stored in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fedring::tensor {

enum class Dtype : std::uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

std::size_t size_of(Dtype dtype);

/// The name that safetensors uses, such as "F32".
std::string_view name_of(Dtype dtype);
std::optional<Dtype> dtype_named(std::string_view name);

struct Spec {
  std::string name;
  Dtype dtype = Dtype::f32;
  std::vector<std::uint64_t> shape;  ///< Empty for a scalar.
};

/// Tensors packed without gaps: the widest types first, which keeps each one aligned, and then by name.
/// The order does not depend on who lists the tensors, so all sites agree on it.
class Layout {
 public:
  struct Entry {
    Spec spec;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  static constexpr std::uint64_t max_bytes = std::uint64_t{1} << 40U;

  Layout() = default;
  /// Throws InputError if a name is repeated or the total passes `max_bytes`.
  explicit Layout(std::vector<Spec> specs);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  std::vector<Entry> entries_;
  std::uint64_t bytes_ = 0;
};

}  // namespace fedring::tensor
