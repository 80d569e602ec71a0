#include "roles/protocol/requests.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "diagnostics/wording.hpp"
#include "roles/protocol/summary.hpp"

namespace fedring::roles {
namespace {

constexpr std::size_t most_axes = 32;

std::uint64_t checksum_with(std::uint64_t before, std::span<const std::byte> bytes) {
  if (bytes.empty()) return before;
  return ::crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

bool fits_its_shape(const Array& array) {
  double elements = 1;
  for (const std::uint64_t length : array.shape) elements *= static_cast<double>(length);
  return array.shape.size() <= most_axes && elements == static_cast<double>(array.values.size());
}

}  // namespace

std::uint64_t hash_of_command(const std::vector<std::string>& command) {
  std::uint64_t hash = 0;
  for (const std::string& word : command)
    hash = checksum_with(hash, std::as_bytes(std::span(word.c_str(), word.size() + 1)));
  return hash;
}

std::uint64_t hash_of(const Arrays& arrays) {
  std::uint64_t hash = 0;
  for (const auto& [name, array] : arrays) hash = checksum_with(hash, std::as_bytes(std::span(array.values)));
  return hash;
}

std::optional<std::string> fault_in(const Arrays& arrays) {
  if (arrays.size() > most_summed_arrays)
    return fmt::format("it has {} names, and the limit is {}", arrays.size(), most_summed_arrays);
  std::size_t numbers = 0;
  for (const auto& [name, array] : arrays) {
    const auto is_finite = [](double value) { return std::isfinite(value); };
    const auto is_exact = [](double value) {
      return std::abs(value) < largest_exact_integer && value == std::floor(value);
    };
    if (name.size() > longest_metric_name)
      return fmt::format("the name {} is longer than {} bytes", quote(name), longest_metric_name);
    if (!fits_its_shape(array))
      return fmt::format("{} does not have as many numbers as its shape", quote(name));
    if (!std::ranges::all_of(array.values, is_finite)) return fmt::format("{} holds NaN or Inf", quote(name));
    if (array.is_integer && !std::ranges::all_of(array.values, is_exact))
      return fmt::format("{} holds an integer of 2^53 or more; convert it to floats", quote(name));
    numbers += array.values.size();
  }
  if (numbers <= most_summed_numbers) return std::nullopt;
  return fmt::format("it has {} numbers, and the limit is {}; split it into several sums", numbers,
                     most_summed_numbers);
}

std::optional<std::string> difference(const Arrays& ones, const std::string& one, const Arrays& others,
                                      const std::string& other) {
  for (const Arrays* side : {&ones, &others}) {
    for (const auto& entry : *side) {
      const auto account = [&name = entry.first](const Arrays& arrays) {
        if (!arrays.contains(name)) return fmt::format("no {}", quote(name));
        return fmt::format("{} of shape [{}]", quote(name), fmt::join(arrays.at(name).shape, ", "));
      };
      if (account(ones) != account(others))
        return fmt::format("{} has {}, and {} has {}", one, account(ones), other, account(others));
    }
  }
  return std::nullopt;
}

}  // namespace fedring::roles
