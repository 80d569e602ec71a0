#include "roles/aggregator/membership/backend_choice.hpp"

#include <fmt/core.h>

#include <map>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

using job::Backend;

std::optional<std::string> obstacle_to_nccl(std::span<const CapableMember> members) {
  std::map<std::string, const CapableMember*> users;
  for (const CapableMember& member : members) {
    const std::string name = member.id.text();
    if (const auto& fault = member.capabilities.nccl_fault)
      return fmt::format("{} {}", name, printable(*fault));
    if (const auto [first, added] = users.emplace(member.capabilities.gpu, &member); !added)
      return fmt::format("{} and {} share a GPU", first->second->id.text(), name);
    if (member.capabilities.tensors_on_gpu != members.front().capabilities.tensors_on_gpu)
      return fmt::format("only one of {} and {} has its tensors on a GPU", members.front().id.text(), name);
  }
  return std::nullopt;
}

std::optional<std::string> obstacle_to_shared_memory(std::span<const CapableMember> members) {
  for (const CapableMember& member : members) {
    if (member.capabilities.host != members.front().capabilities.host)
      return fmt::format("{} and {} are on different hosts", members.front().id.text(), member.id.text());
  }
  return std::nullopt;
}

}  // namespace

BackendChoice choose_backend(const job::TrainerRole& role, std::span<const CapableMember> members) {
  if (!role.ring) return {Backend::tcp, "the job has no ring"};
  if (role.ring_settings.backend) return {*role.ring_settings.backend, "the job asks for it"};
  const auto no_nccl = obstacle_to_nccl(members);
  if (!no_nccl) return {Backend::nccl, "every member has a GPU of its own"};
  const auto no_shared_memory = obstacle_to_shared_memory(members);
  if (!no_shared_memory) return {Backend::shm, *no_nccl + ", and all members are on one host"};
  return {Backend::tcp, fmt::format("{}, and {}", *no_nccl, *no_shared_memory)};
}

std::optional<std::string> obstacle_to_joining(const job::TrainerRole& role,
                                               std::span<const CapableMember> members) {
  const bool has_group = members.back().capabilities.group.has_value();
  if (has_group && !role.ring) return "it is a rank of a process group, and its role has no ring";
  for (const CapableMember& member : members) {
    if (member.capabilities.group.has_value() == has_group) continue;
    return fmt::format("a realm with a process group has no other trainers, and {} is {} one",
                       member.id.text(), has_group ? "outside" : "in");
  }
  for (const CapableMember& member : members) {
    const std::string& own = members.back().capabilities.site;
    if (own.empty() || member.capabilities.site.empty() || member.capabilities.site == own) continue;
    return fmt::format(
        "{} saves local tables in another folder; give a ring's members one FEDRING_OUT, on a shared file "
        "system",
        member.id.text());
  }
  const std::optional<Backend> asked = role.ring_settings.backend;
  const auto obstacle = asked == Backend::nccl  ? obstacle_to_nccl(members)
                        : asked == Backend::shm ? obstacle_to_shared_memory(members)
                                                : std::nullopt;
  if (!obstacle) return std::nullopt;
  return fmt::format("the ring's backend is {}, and {}", job::name_of(asked.value()), *obstacle);
}

}  // namespace fedring::roles::aggregator
