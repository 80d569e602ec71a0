// How both ends of a job's uplinks cut a model into slices, and encode the slices.
#pragma once

#include <cassert>

#include "job/job.hpp"
#include "tensor/slices.hpp"

namespace fedring::uplink {

/// The cutting of that shard's part of the model.
inline tensor::Cutting cutting_of(const job::Job& job, std::size_t shard, std::size_t shards) {
  assert(shard < shards);
  if (job.steps) return {shard, shards, job.steps->slice_bytes, true};
  using enum tensor::Codec;
  const tensor::Codec codec = job.compression == job::Compression::int8   ? int8
                              : job.compression == job::Compression::bf16 ? bf16
                                                                          : raw;
  return {.shard = shard, .shards = shards, .codec = codec};
}

}  // namespace fedring::uplink
