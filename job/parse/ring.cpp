#include <fmt/core.h>

#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t most_packs = 10'000;
constexpr std::uint64_t largest_bucket = std::uint64_t{1} << 40U;

// TensorFlow lets one of these rules silently win over another. Here a key that would lose is refused.
void parse_packing(const Node& channel, RingSettings& ring) {
  const Node packs = channel["num_packs"];
  const Node small_bytes = channel["agg_small_grads_max_bytes"];
  const Node small_group = channel["agg_small_grads_max_group"];
  const Node bucket_bytes = channel["bucket_bytes"];
  packs.read(ring.num_packs, 0, most_packs);
  if (packs || small_bytes) ring.small_bytes = small_bytes.whole(0, largest_bucket).value_or(0);
  small_group.read(ring.small_group, 1, most_packs);
  if (bucket_bytes) ring.bucket_bytes = bucket_bytes.whole(1, largest_bucket);

  const auto overruled = [](const Node& key, const char* by) {
    if (key) key.complain(fmt::format("it has no effect {}; remove it", by));
  };
  if (packs || small_bytes) overruled(bucket_bytes, "beside num_packs or agg_small_grads_max_bytes");
  if (ring.num_packs > 0) {
    if (ring.small_bytes > 0) overruled(small_bytes, "while num_packs is above 0");
    overruled(small_group, "while num_packs is above 0");
  } else if (ring.small_bytes.value_or(0) == 0) {
    overruled(small_group, "unless agg_small_grads_max_bytes is above 0");
  }
}

}  // namespace

void parse_ring(const Node& channel, TrainerRole& role) {
  role.ring =
      channel["sync"].choice({"weights", "gradients"}) == "gradients" ? Sync::gradients : Sync::weights;
  RingSettings& ring = role.ring_settings;
  const auto backend = channel["backend"].choice({"auto", "nccl", "shm", "tcp", "hierarchical"});
  for (const Backend each : {Backend::nccl, Backend::shm, Backend::tcp, Backend::hierarchical}) {
    if (backend == name_of(each)) ring.backend = each;
  }
  ring.compressed = channel["compression"].choice({"none", "bf16"}) == "bf16";
  if (ring.compressed && role.ring != Sync::gradients)
    channel["compression"].complain("it has no effect unless the ring syncs gradients; remove it");
  parse_packing(channel, ring);
}

}  // namespace fedring::job
