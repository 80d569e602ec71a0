#include "channels/collective/backends.hpp"

#include <algorithm>
#include <cassert>

#include "channels/collective/hierarchy.hpp"

namespace fedring::channels {

Backends::Backends(Loop& loop, const Port::Options& options, std::shared_ptr<tensor::Device> gpu,
                   Nccl::Lost lost)
    : loop_(loop), port_(loop, options), gpu_(std::move(gpu)) {
  if (!gpu_) {
    nccl_fault_ = "has no tensors on a GPU";
    return;
  }
  const std::string interface =
      interface_of(options.listen.host).value_or(interface_of(address().host).value_or(""));
  try {
    nccl_ = Nccl::open(loop, {gpu_, options.patience, std::move(lost), options.is_dialled ? interface : ""});
  } catch (const InputError& error) {
    nccl_fault_ = std::string("cannot load NCCL: ") + error.what();
  }
}

// Every back end has a TCP ring of all the members, `control`, which carries their small records.
std::unique_ptr<Collective> Backends::form(const Formation& formation) {
  assert(formation.rank < formation.addresses.size());
  std::unique_ptr<Collective> control = port_.form(formation.view, formation.addresses, formation.rank);
  const bool on_nccl = formation.backend == job::Backend::nccl;
  if (on_nccl && !nccl_) throw RunError("its view is for NCCL, and it " + nccl_fault_.value());
  std::unique_ptr<Collective> collective =
      on_nccl
          ? nccl_->form(std::move(control), {formation.rank, formation.addresses.size(), formation.id_made})
          : form_on_host(formation, std::move(control));
  return std::make_unique<WindowedCollective>(
      loop_, std::move(collective), copier_,
      WindowedCollective::Options{.place = on_nccl ? tensor::Place::device : tensor::Place::host,
                                  .rank = formation.rank,
                                  .has_gpu_buffers = formation.has_gpu_buffers,
                                  .may_fall_back = on_nccl && formation.may_fall_back});
}

std::unique_ptr<Collective> Backends::form_on_host(const Formation& formation,
                                                   std::unique_ptr<Collective> control) {
  if (formation.backend == job::Backend::tcp) return control;
  const std::vector<std::string>& hosts = formation.hosts;
  std::vector<std::size_t> group;
  std::vector<std::size_t> leader_of;
  std::vector<job::Address> leaders;
  std::optional<std::size_t> among_leaders;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (hosts[rank] == hosts[formation.rank]) group.push_back(rank);
    if (leader_of.emplace_back(std::ranges::find(hosts, hosts[rank]) - hosts.begin()) != rank) continue;
    if (rank == formation.rank) among_leaders = leaders.size();
    leaders.push_back(formation.addresses[rank]);
  }
  auto host = std::make_unique<SharedMemory>(loop_, std::move(control), std::move(group), formation.rank);
  if (leaders.size() == 1) return host;
  return std::make_unique<Hierarchy>(
      loop_, std::move(host),
      among_leaders ? port_.form(formation.view, leaders, *among_leaders, "leaders/") : nullptr,
      std::move(leader_of), formation.rank);
}

}  // namespace fedring::channels
