#include "aggregator/shard/frozen_file.hpp"

#include <cassert>

namespace fedring::aggregator {

FrozenFile::Shared FrozenFile::make_file() const {
  return std::make_shared<tensor::File>(folder_, tensor::File::Mode::scratch);
}

void FrozenFile::replace(Shared file, std::uint64_t digest) {
  file_ = std::move(file);
  begin_with(digest);
}

void FrozenFile::read(std::uint64_t offset, const tensor::Buffer& out, channels::Callback done) {
  assert(file_ != nullptr);
  worker_.offload([file = file_, offset, out] { file->read(offset, out.bytes()); }, std::move(done));
}

void FrozenFile::overwrite(std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) {
  if (!file_) file_ = make_file();
  worker_.offload([file = file_, offset, in] { file->write(offset, in.bytes()); }, std::move(done));
}

}  // namespace fedring::aggregator
