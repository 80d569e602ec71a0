#include "aggregator/shard/staging.hpp"

namespace fedring::aggregator {

std::span<const std::byte> StagedCommit::read(std::uint64_t offset, std::span<std::byte> scratch) const {
  if (!file) return memory.bytes().subspan(offset, scratch.size());
  file->read(offset, scratch);
  return scratch;
}

StagedCommit Staging::make_room(std::uint64_t bytes) {
  if (budget_.has_room_for(bytes)) return {.memory = budget_.charge(pool_.take(bytes))};
  const auto give_back = [free_list = free_list_](const tensor::File* file) {
    const std::scoped_lock lock(free_list->mutex);
    free_list->files.emplace_back(file);
  };
  return {.file = {take_file().release(), give_back}};
}

std::unique_ptr<const tensor::File> Staging::take_file() {
  const std::scoped_lock lock(free_list_->mutex);
  if (free_list_->files.empty()) return std::make_unique<tensor::File>(folder_, tensor::File::Mode::scratch);
  auto file = std::move(free_list_->files.back());
  free_list_->files.pop_back();
  return file;
}

}  // namespace fedring::aggregator
