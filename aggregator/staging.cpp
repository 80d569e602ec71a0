#include "aggregator/staging.hpp"

namespace fedring::aggregator {

std::span<const std::byte> Staged::read(std::uint64_t offset, std::span<std::byte> scratch) const {
  if (!file) return memory.bytes().subspan(offset, scratch.size());
  file->read(offset, scratch);
  return scratch;
}

Staged Staging::make_room(std::uint64_t bytes) {
  if (budget_.has_room_for(bytes)) return {.memory = budget_.charge(pool_.take(bytes))};
  return {.file = std::make_shared<tensor::File>(folder_, tensor::File::Mode::scratch)};
}

}  // namespace fedring::aggregator
