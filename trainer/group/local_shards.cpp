#include "trainer/group/local_shards.hpp"

#include <utility>

#include "tensor/copy.hpp"

namespace fedring::trainer {

using tensor::Buffer;

Buffer LocalShards::room_for(CopyId copy) {
  if (!buffers_.contains(copy)) buffers_[copy] = pool_.take(layout_.live.bytes());
  return buffers_[copy];
}

// A rank that holds nothing is never written to.
Buffer LocalShards::find(CopyId copy) const {
  if (layout_.live.bytes() == 0) return {};
  if (!buffers_.contains(copy)) throw ProtocolError("it names a shard that this rank no longer has");
  return buffers_.at(copy);
}

void LocalShards::keep_update(CopyId copy, Buffer values) {
  if (const auto last = std::exchange(update_, copy)) drop(*last);
  buffers_[copy] = std::move(values);
}

void LocalShards::require_within(CopyId copy, std::uint64_t offset, std::uint64_t bytes) const {
  const std::uint64_t size = (copy == frozen_copy ? layout_.frozen : layout_.live).bytes();
  if (offset > size || bytes > size - offset) throw ProtocolError("it names bytes beyond this rank's shard");
}

void LocalShards::read(CopyId copy, std::uint64_t offset, const Buffer& out, channels::Callback done) {
  require_within(copy, offset, out.size());
  if (copy == frozen_copy) return frozen_.read(offset, out, std::move(done));
  tensor::copy(find(copy).bytes().subspan(offset, out.size()), out.bytes().begin());
  loop_.post(std::move(done));
}

void LocalShards::write(CopyId copy, std::uint64_t offset, const Buffer& in, channels::Callback done) {
  require_within(copy, offset, in.size());
  if (copy == frozen_copy) return frozen_.write(offset, in, std::move(done));
  tensor::copy(in.bytes(), room_for(copy).bytes().subspan(offset).begin());
  loop_.post(std::move(done));
}

void LocalShards::copy(CopyId from, CopyId to, std::uint64_t offset, std::uint64_t bytes,
                       channels::Callback done) {
  write(to, offset, find(from).slice(offset, bytes), std::move(done));
}

}  // namespace fedring::trainer
