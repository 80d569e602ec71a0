#include "trainer/group/group.hpp"

#include <fmt/format.h>

#include <utility>

#include "diagnostics/wording.hpp"
#include "tensor/copy.hpp"

namespace fedring::trainer {
namespace {

std::string fingerprint_of(const LocalModel& model) {
  const update::ModelLayout& layout = model.formats.whole;
  std::string text;
  for (const tensor::Layout* part : {&layout.live, &layout.frozen}) {
    for (const auto& [spec, offset, bytes] : part->entries()) {
      text +=
          fmt::format("{} {} {} {} {}\n", spec.name, tensor::name_of(spec.dtype), tensor::name_of(spec.kind),
                      fmt::join(spec.shape, " "), model.tensors.shard_of(spec.name).has_value());
    }
  }
  return fmt::format("{:016x}", tensor::hash(std::as_bytes(std::span(text))));
}

void require_suitable_job(const ProcessGroup& group, const Setup& setup, const LocalModel& model) {
  const auto refuse = [&setup](const char* cause) {
    throw InputError(
        fmt::format("{}: this trainer is one rank of a process group, {}", setup.job.file.string(), cause));
  };
  if (!setup.has_ring())
    refuse(R"(which must commit as one; add "process_group": true to the trainer's role)");
  if (!group.syncs_gradients) return;
  if (setup.job.steps)
    refuse(R"(which averages its gradients itself, so the uplink's sync must be "weights")");
  if (setup.ring_settings().compressed)
    refuse("which averages its gradients itself, so the ring's compression has no effect; remove it");
  if (setup.ring_settings().backend == job::Backend::nccl)
    refuse("whose collectives could deadlock with those of a ring on NCCL; remove the ring's backend");
  if (model.schema.size() > 0)
    refuse(
        "which averages its gradients itself and cannot train an embedding table; use a ring in its place");
}

}  // namespace

template <class Plain>
std::vector<std::vector<Plain>> Group::all_gather(std::span<const Plain> own) const {
  static_assert(std::is_trivially_copyable_v<Plain>);
  std::vector<std::vector<Plain>> all;
  for (const std::string& record :
       group_.all_gather({reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
    std::vector<Plain>& values = all.emplace_back(record.size() / sizeof(Plain));
    tensor::copy(std::as_bytes(std::span(record)).first(values.size() * sizeof(Plain)),
                 std::as_writable_bytes(std::span(values)).begin());
  }
  return all;
}

Group::Group(ProcessGroup group, const Setup& setup, const LocalModel& model)
    : group_(std::move(group)),
      model_(model),
      identity_{.size = group_.size,
                .syncs_gradients = group_.syncs_gradients,
                .is_sharded = model.tensors.is_sharded()} {
  require_same(setup.id.realm, "realm");
  require_suitable_job(group_, setup, model);
  require_same(fingerprint_of(model), "model");
  identity_.id = {std::stoull(broadcast(std::to_string(channels::calendar_time().count())))};
  if (!identity_.is_sharded) return;
  live_.emplace(sharding_of(model.formats.whole.live, model.formats.model.live));
  frozen_.emplace(sharding_of(model.formats.whole.frozen, model.formats.model.frozen));
}

bool Group::have_same(const std::string& text) const {
  return std::ranges::count(group_.all_gather(text), text) == group_.size;
}

void Group::require_same(const std::string& own, const std::string& what) const {
  const std::vector<std::string> all = group_.all_gather(own);
  const auto other =
      std::ranges::find_if(all, [&all](const std::string& each) { return each != all.front(); });
  if (other == all.end()) return;
  throw InputError(
      fmt::format("the ranks of a process group have one {0}, and rank {1}'s {0} is not rank 0's", what,
                  other - all.begin()));
}

update::Sharding Group::sharding_of(const tensor::Layout& whole, const tensor::Layout& local) const {
  std::vector<update::Sharding::Range> own;
  for (const auto& [spec, offset, bytes] : whole.entries()) {
    const std::optional<TensorShard>& shard = model_.tensors.shard_of(spec.name);
    const std::uint64_t first = shard && bytes > 0 ? bytes / shard->all_rows * shard->first_row : 0;
    own.push_back({first, local.entries()[own.size()].bytes});
  }
  return {whole, all_gather<update::Sharding::Range>(own)};
}

std::optional<roles::Round> Group::unfinished_save(const roles::trainer::SavedRounds& own) const {
  std::vector<roles::trainer::SavedRounds> ranks;
  for (const std::vector<roles::Round>& rounds :
       all_gather<roles::Round>(std::vector(own.begin(), own.end())))
    ranks.emplace_back(rounds.begin(), rounds.end());
  return roles::trainer::unfinished_save(ranks);
}

Group::Agreement Group::compare(const roles::BaseVersion& own) const {
  // A fragment for which nothing was aggregated leaves the hash as it was.
  const std::array words{own.round.value, own.fragment, own.model_hash};
  const auto all = all_gather<std::uint64_t>(words);
  if (std::ranges::any_of(all, [](const auto& each) { return each.front() == 0; }))
    return Agreement::job_is_done;
  return std::ranges::count(all, all.front()) == std::ssize(all) ? Agreement::same_round
                                                                 : Agreement::different_rounds;
}

std::uint64_t Group::frozen_digest(const tensor::Digest& owned, std::span<const std::uint64_t> held) const {
  const auto hashes = all_gather(held);
  for (std::size_t rank = 0; rank < hashes.size(); ++rank) {
    for (std::size_t entry = 0; entry < held.size(); ++entry) {
      const std::size_t owner = frozen().owner_of(rank, entry);
      if (hashes[rank][entry] == hashes[owner][entry]) continue;
      throw InputError(
          fmt::format("ranks {} and {} have different values in the same part of frozen tensor {}; load the "
                      "same weights, "
                      "or set the same seed, in every rank",
                      owner, rank, quote(model_.formats.whole.frozen.entries()[entry].spec.name)));
    }
  }
  tensor::Digest whole;
  for (const auto& part : all_gather<std::byte>(owned.encode())) whole.merge(part);
  return whole.value();
}

}  // namespace fedring::trainer
