#include "channels/collective/hierarchy.hpp"

#include <algorithm>
#include <cassert>

namespace fedring::channels {
namespace {

constexpr std::size_t chunk = std::size_t{4} << 20U;
constexpr std::size_t phases = 3;

}  // namespace

Hierarchy::Hierarchy(Loop& loop, std::unique_ptr<SharedMemory> host, std::unique_ptr<Collective> leaders,
                     std::vector<std::size_t> leader_of, std::size_t rank)
    : Sequenced(loop, rank),
      host_(std::move(host)),
      leaders_(std::move(leaders)),
      leader_of_(std::move(leader_of)),
      sums_(tensor::Buffer::unpooled(2 * chunk)) {
  assert(rank < leader_of_.size());
  assert((leaders_ != nullptr) == (leader_of_[rank] == rank));
  for (std::size_t each = 0; each < leader_of_.size(); ++each) {
    if (leader_of_[each] == each) leader_ranks_.push_back(each);
  }
}

tensor::Buffer Hierarchy::host_sum(std::size_t offset, std::size_t bytes) const {
  return sums_.slice(offset % (2 * chunk), std::min(chunk, bytes - offset));
}

Handle Hierarchy::allreduce(const Reduction& reduction) {
  const tensor::Buffer& output = reduction.output;
  const auto inwards = [this, reduction](std::size_t offset) {
    Reduction part = reduction.slice(offset, chunk);
    part.output = host_sum(offset, reduction.output.size());
    return host_->reduce(part);
  };
  const auto across = [this, reduction](std::size_t offset) {
    Reduction part = reduction.slice(offset, chunk);
    part.input = host_sum(offset, reduction.output.size());
    part.weight = 1;
    return leaders_->allreduce(part);
  };
  const auto outwards = [this, output](std::size_t offset) {
    return host_->broadcast(output.slice(offset, chunk), leader_of_[rank()]);
  };
  return run({output.size(), inwards, across, outwards});
}

Handle Hierarchy::broadcast(const tensor::Buffer& buffer, std::size_t source) {
  const bool starts_here = leader_of_[source] == leader_of_[rank()];
  const std::size_t among_leaders =
      std::ranges::find(leader_ranks_, leader_of_[source]) - leader_ranks_.begin();
  const auto from = [this, buffer](std::size_t member) -> Phase {
    return [this, buffer, member](std::size_t offset) {
      return host_->broadcast(buffer.slice(offset, chunk), member);
    };
  };
  const auto across = [this, buffer, among_leaders](std::size_t offset) {
    return leaders_->broadcast(buffer.slice(offset, chunk), among_leaders);
  };
  return run({buffer.size(), starts_here ? from(source) : nullptr, across,
              starts_here ? nullptr : from(leader_of_[rank()])});
}

Handle Hierarchy::all_to_all(const Shuffle& shuffle) {
  return delegate([this, shuffle] { return host_->all_to_all(shuffle); });
}

Handle Hierarchy::exchange(std::string record) {
  return delegate([this, record = std::move(record)] { return host_->exchange(record); });
}

Handle Hierarchy::run(Pipeline pipeline) {
  return enqueue(
      [this, shared = std::make_shared<const Pipeline>(std::move(pipeline))] { run_cycle(shared, 0); });
}

// In each cycle, a phase works on the chunk that the phase before it finished in the previous cycle.
void Hierarchy::run_cycle(const std::shared_ptr<const Pipeline>& pipeline, std::size_t number) {
  if (number * chunk >= pipeline->bytes + (phases - 1) * chunk) return finish();
  const auto start = [&](const Phase& phase, std::size_t lag) -> std::optional<Handle> {
    if (!phase || number < lag || (number - lag) * chunk >= pipeline->bytes) return std::nullopt;
    return phase((number - lag) * chunk);
  };
  const auto left = std::make_shared<int>(1);
  const auto done = [this, pipeline, number, left](const Outcome& /*outcome*/) {
    if (--*left == 0) run_cycle(pipeline, number + 1);
  };
  const auto await = [&](const std::optional<Handle>& handle, std::span<const std::size_t> ranks) {
    if (!handle) return;
    ++*left;
    after(*handle, done, ranks);
  };
  await(leaders_ ? start(pipeline->across, 1) : std::nullopt, leader_ranks_);
  await(start(pipeline->inwards, 0), {});
  await(start(pipeline->outwards, 2), {});
  done({});
}

void Hierarchy::stop() {
  host_->cancel();
  if (leaders_) leaders_->cancel();
}

}  // namespace fedring::channels
