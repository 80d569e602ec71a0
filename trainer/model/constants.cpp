#include "trainer/model/constants.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"

namespace fedring::trainer {

std::uint64_t Constants::hash_of(std::size_t entry, const update::Model* model) {
  const auto& [spec, offset, bytes] = live_.entries()[entry];
  if (model != nullptr) return tensor::Digest::of(model->live.bytes().subspan(offset, bytes));
  tensor::Digest digest;
  port_.read(
      update::Fragment::of_tensor(live_, entry),
      [&](const update::Fragment::Piece& piece, tensor::In numbers) { digest.add(piece.at, numbers); });
  return digest.value();
}

void Constants::compare_with(const update::Model& model, std::vector<std::string> replaced_frozen) {
  replaced_frozen_ = std::move(replaced_frozen);
  for (std::size_t entry = 0; entry < live_.entries().size(); ++entry) {
    if (live_.entries()[entry].spec.kind != Kind::buffer) continue;
    if (const std::uint64_t global = hash_of(entry, &model); global != hash_of(entry))
      replaced_buffers_.emplace_back(entry, global);
  }
}

std::optional<std::string> Constants::warning() {
  std::vector<std::string> names;
  for (const auto& [entry, hash] : std::exchange(replaced_buffers_, {})) {
    if (hash_of(entry) == hash) names.push_back(quote(live_.entries()[entry].spec.name));
  }
  for (const std::string& name : std::exchange(replaced_frozen_, {})) names.push_back(quote(name));
  if (names.empty()) return std::nullopt;
  return fmt::format(
      "the job's model has replaced this site's own value of tensor {}, which training does not change; to "
      "keep a site's own value, name the tensor in `local`",
      listing(names, 6));
}

}  // namespace fedring::trainer
