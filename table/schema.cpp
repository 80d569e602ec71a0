#include "table/schema.hpp"

#include <cstring>

#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::table {

Usage Usage::of(std::span<const float> row) {
  Usage usage;
  std::memcpy(&usage.steps, row.last(words).data(), sizeof usage.steps);
  std::memcpy(&usage.score, row.last(words - 1).data(), sizeof usage.score);
  return usage;
}

void Usage::put_into(std::span<float> row) const {
  std::memcpy(row.last(words).data(), &steps, sizeof steps);
  std::memcpy(row.last(words - 1).data(), &score, sizeof score);
}

constexpr std::uint64_t steps_told_apart = std::uint64_t{1} << 24U;

std::uint64_t clock_at(std::uint64_t round, std::uint64_t step) {
  return round * steps_told_apart + std::min(step, steps_told_apart - 1);
}

std::uint64_t round_at(std::uint64_t clock) { return clock / steps_told_apart; }

Rows blank(const Form& form, Content content) {
  switch (content) {  // clang-format off
    case Content::keys: return {0};
    case Content::values: return {form.dim};
    case Content::gradient: return {form.dim + 1};
    default: return {form.numbers() + Usage::words};
  }  // clang-format on
}

Bundle blank(const Forms& forms, Content content) {
  Bundle bundle;
  for (const Form& form : forms) bundle.push_back(blank(form, content));
  return bundle;
}

// A row is too short to pay for choosing an instruction set at run time.
bool is_finite(std::span<const float> numbers) {
  constexpr std::uint32_t exponent = 0x7F800000;
  std::uint32_t non_finite = 0;
  for (const float number : numbers)
    non_finite |= (std::bit_cast<std::uint32_t>(number) & exponent) == exponent ? 1 : 0;
  return non_finite == 0;
}

bool all_finite(const Forms& forms, const Bundle& bundle) {
  for (std::size_t table = 0; table < forms.size(); ++table) {
    const Rows& rows = bundle[table];
    const std::size_t numbers = forms[table].numbers();
    if (rows.width < numbers + Usage::words) {
      if (!tensor::all_finite(Dtype::f32, std::as_bytes(std::span(rows.words)))) return false;
      continue;
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!is_finite(rows[i].first(numbers))) return false;
    }
  }
  return true;
}

// The sum of eight uniform numbers is nearly normal, and needs no function that rounds differently on another
// machine.
void Rules::initialise(Key key, std::span<float> values) const {
  if (spec.deviation == 0) return static_cast<void>(std::ranges::fill(values, 0.F));
  constexpr double terms = 8;
  constexpr double levels = 65'536;
  constexpr std::uint64_t every_other = 0x0000FFFF0000FFFF;
  const double scale = spec.deviation / std::sqrt(terms * (levels * levels - 1) / 12);
  std::uint64_t state = scramble(seed ^ scramble(std::bit_cast<std::uint64_t>(key)));
  for (float& value : values) {
    std::uint64_t pairs = 0;
    for (const std::uint64_t bits : {scramble(state), scramble(state + 1)})
      pairs += (bits & every_other) + ((bits >> 16U) & every_other);
    state += 2;
    const auto sum = static_cast<std::uint32_t>(pairs + (pairs >> 32U));
    value = static_cast<float>((sum - terms * (levels - 1) / 2) * scale);
  }
}

Schema::Schema(const job::Tensors& tensors, std::uint64_t seed) {
  std::map<std::string, const job::TensorSpec*> tables;
  for (const job::TensorSpec& tensor : tensors) {
    if (tensor.table) tables[tensor.name] = &tensor;
  }
  for (const auto& [name, tensor] : tables) {
    const job::TableSpec& spec = tensor->table.value();
    forms.push_back({name, tensor->shape.at(0), job::moments_of(job::optimizer_of(spec)), spec.local});
    rules.push_back({spec, scramble(seed) ^ tensor::hash(std::as_bytes(std::span(name)))});
  }
}

}  // namespace fedring::table
