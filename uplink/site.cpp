#include "uplink/site.hpp"

namespace fedring::uplink {

tensor::Cutting cutting_of(const job::Job& job, std::size_t shard, std::size_t shards) {
  if (job.steps) return {shard, shards, job.steps->slice_bytes, true};
  using enum tensor::Codec;
  const tensor::Codec codec = job.compression == job::Compression::int8   ? int8
                              : job.compression == job::Compression::bf16 ? bf16
                                                                          : raw;
  return {.shard = shard, .shards = shards, .codec = codec};
}

void Site::copy(const tensor::Buffer& out, const tensor::Buffer& in, channels::Callback done) const {
  const auto work = [copier = engine, out, in] {
    copier->copy(out, in);
    copier->settle();
  };
  loop.offload(work, std::move(done));
}

}  // namespace fedring::uplink
