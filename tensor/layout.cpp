#include "tensor/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <tuple>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::tensor {
namespace {

struct DtypeFacts {
  std::string_view name;
  std::size_t size;
};

// In the order of the enumerations.
constexpr std::array<DtypeFacts, 13> dtypes{{{"F64", 8},
                                             {"I64", 8},
                                             {"U64", 8},
                                             {"F32", 4},
                                             {"I32", 4},
                                             {"U32", 4},
                                             {"F16", 2},
                                             {"BF16", 2},
                                             {"I16", 2},
                                             {"U16", 2},
                                             {"I8", 1},
                                             {"U8", 1},
                                             {"BOOL", 1}}};
constexpr std::array<std::string_view, 4> kinds{"parameter", "buffer", "frozen", "local"};

/// The bytes of a tensor, or nothing if they exceed `limit`.
std::optional<std::uint64_t> bytes_within(const Spec& spec, std::uint64_t limit) {
  if (std::ranges::count(spec.shape, 0) > 0) return 0;
  std::uint64_t bytes = size_of(spec.dtype);
  for (const std::uint64_t extent : spec.shape) {
    if (extent > limit / bytes) return std::nullopt;
    bytes *= extent;
  }
  return bytes <= limit ? std::optional(bytes) : std::nullopt;
}

bool comes_before(const Spec& a, const Spec& b) {
  const int natural = ::strverscmp(a.name.c_str(), b.name.c_str());
  return std::tuple(a.dtype, a.kind, natural, std::string_view(a.name)) <
         std::tuple(b.dtype, b.kind, 0, std::string_view(b.name));
}

}  // namespace

std::size_t size_of(Dtype dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).size; }

bool is_float(Dtype dtype) { return dtype == Dtype::f64 || wide(dtype) == Dtype::f32; }

Dtype wide(Dtype dtype) { return dtype == Dtype::f16 || dtype == Dtype::bf16 ? Dtype::f32 : dtype; }

std::string_view name_of(Dtype dtype) { return dtypes.at(static_cast<std::size_t>(dtype)).name; }

std::optional<Dtype> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtypes, name, &DtypeFacts::name);
  if (found == dtypes.end()) return std::nullopt;
  return static_cast<Dtype>(found - dtypes.begin());
}

std::string_view name_of(Kind kind) { return kinds.at(static_cast<std::size_t>(kind)); }

std::optional<Kind> kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kinds, name);
  if (found == kinds.end()) return std::nullopt;
  return static_cast<Kind>(found - kinds.begin());
}

Layout::Layout(std::vector<Spec> specs) {
  std::ranges::sort(specs, comes_before);
  std::set<std::string> names;
  for (Spec& spec : specs) {
    if (!names.insert(spec.name).second) {
      throw InputError(fmt::format("two tensors are named {}", quote(spec.name)));
    }
    const auto bytes = bytes_within(spec, max_bytes - bytes_);
    if (!bytes) {
      throw InputError(fmt::format("tensor {} takes the model past the limit of 1 TiB", quote(spec.name)));
    }
    if (!sections_.empty() && sections_.back().dtype == spec.dtype && sections_.back().kind == spec.kind) {
      sections_.back().bytes += *bytes;
    } else if (*bytes > 0) {
      sections_.push_back({spec.dtype, spec.kind, bytes_, *bytes});
    }
    entries_.push_back({std::move(spec), bytes_, *bytes});
    bytes_ += *bytes;
  }
}

const Layout::Entry* Layout::find(const Spec& spec) const {
  const auto found = std::ranges::lower_bound(entries_, spec, comes_before, &Entry::spec);
  return found != entries_.end() && found->spec.name == spec.name ? &*found : nullptr;
}

std::vector<Section> Layout::integer_runs(bool of_arrays) const {
  std::vector<Section> runs;
  for (const auto& [spec, offset, bytes] : entries_) {
    if (is_float(spec.dtype) || bytes == 0 || (bytes > size_of(spec.dtype)) != of_arrays) continue;
    if (!runs.empty() && runs.back().dtype == spec.dtype &&
        runs.back().offset + runs.back().bytes == offset) {
      runs.back().bytes += bytes;
    } else {
      runs.push_back({spec.dtype, spec.kind, offset, bytes});
    }
  }
  return runs;
}

Layout Layout::widened() const {
  const auto stretch = [](Dtype& dtype, auto& part, std::uint64_t& end) {
    part.bytes = part.bytes / size_of(dtype) * size_of(wide(dtype));
    part.offset = end;
    end += part.bytes;
    dtype = wide(dtype);
  };
  Layout layout = *this;
  layout.bytes_ = 0;
  for (Entry& entry : layout.entries_) stretch(entry.spec.dtype, entry, layout.bytes_);
  std::uint64_t end = 0;
  for (Section& section : layout.sections_) stretch(section.dtype, section, end);
  return layout;
}

}  // namespace fedring::tensor
