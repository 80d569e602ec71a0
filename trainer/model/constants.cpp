#include "trainer/model/constants.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::trainer {

void Constants::unpack_first(const tensor::Weights& model) {
  decltype(replaced_) own;
  for (const tensor::Layout::Entry& entry : layout_.live.entries()) {
    if (entry.spec.kind == Kind::buffer) own.emplace_back(&entry, packer_.hash_of(entry));
  }
  if (!packer_.holds(model.frozen)) {
    for (const tensor::Layout::Entry& entry : layout_.frozen.entries())
      own.emplace_back(&entry, packer_.hash_of(entry));
  }
  packer_.unpack(model);
  for (const auto& [entry, before] : own) {
    if (const std::uint64_t after = packer_.hash_of(*entry); after != before)
      replaced_.emplace_back(entry, after);
  }
}

std::optional<std::string> Constants::warning() {
  std::vector<std::string> names;
  for (const auto& [entry, hash] : std::exchange(replaced_, {})) {
    if (entry->spec.kind == Kind::frozen || packer_.hash_of(*entry) == hash)
      names.push_back(quote(entry->spec.name));
  }
  if (names.empty()) return std::nullopt;
  return fmt::format(
      "the job's model has replaced this site's own value of tensor {}, which training does not change; to "
      "keep a site's own value, name the tensor in `local`",
      listing(names, 6));
}

}  // namespace fedring::trainer
