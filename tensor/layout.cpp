#include "tensor/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::tensor {
namespace {

struct DtypeFacts {
  std::string_view name;
  std::size_t size;
};

// In the order of the enumeration.
constexpr std::array<DtypeFacts, 10> dtypes{{{"BOOL", 1},
                                             {"U8", 1},
                                             {"I8", 1},
                                             {"I16", 2},
                                             {"I32", 4},
                                             {"I64", 8},
                                             {"F16", 2},
                                             {"BF16", 2},
                                             {"F32", 4},
                                             {"F64", 8}}};

/// The bytes of a tensor, or nothing if they pass `limit`.
std::optional<std::uint64_t> bytes_within(const Spec& spec, std::uint64_t limit) {
  if (std::ranges::count(spec.shape, 0) > 0) return 0;
  std::uint64_t bytes = size_of(spec.dtype);
  for (const std::uint64_t extent : spec.shape) {
    if (extent > limit / bytes) return std::nullopt;
    bytes *= extent;
  }
  return bytes <= limit ? std::optional(bytes) : std::nullopt;
}

}  // namespace

std::size_t size_of(Dtype dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).size; }

std::string_view name_of(Dtype dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).name; }

std::optional<Dtype> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtypes, name, &DtypeFacts::name);
  if (found == dtypes.end()) return std::nullopt;
  return static_cast<Dtype>(found - dtypes.begin());
}

Layout::Layout(std::vector<Spec> specs) {
  std::ranges::sort(specs, [](const Spec& a, const Spec& b) {
    return size_of(a.dtype) != size_of(b.dtype) ? size_of(a.dtype) > size_of(b.dtype) : a.name < b.name;
  });
  std::set<std::string> names;
  for (Spec& spec : specs) {
    if (!names.insert(spec.name).second) {
      throw InputError(fmt::format("two tensors are named {}", quote(spec.name)));
    }
    const auto bytes = bytes_within(spec, max_bytes - bytes_);
    if (!bytes) {
      throw InputError(fmt::format("tensor {} takes the model past the limit of 1 TiB", quote(spec.name)));
    }
    entries_.push_back({std::move(spec), bytes_, *bytes});
    bytes_ += *bytes;
  }
}

}  // namespace fedring::tensor
