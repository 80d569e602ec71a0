#include "trainer/runtime/setup.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/parse/parse.hpp"
#include "job/plan.hpp"
#include "job/trainer_index.hpp"
#include "roles/protocol/basics.hpp"

namespace fedring {

std::uint32_t local_rank() { return job::find_trainer_index({}).value_or(job::TrainerIndex{}).on_host; }

namespace trainer {
namespace {

[[noreturn]] void refuse_missing(const char* what, const char* variable) {
  throw InputError(
      fmt::format("the trainer's {} is not given; pass it or set {}, as `fedring run` does", what, variable));
}

channels::Port::Options port_for(const job::Job& job, const std::string& realm,
                                 const channels::Network& network, const JoinOptions& options) {
  channels::Port::Options port{.job = channels::job_tag(job.name),
                               .listen = {"127.0.0.1"},
                               .patience = job.failure_timeout + roles::reconnect_time,
                               .network = network,
                               .is_dialled = job.role_in(realm)->ring.has_value(),
                               .failure_timeout = job.failure_timeout};
  if (const std::string listen = job::flag_or_environment(options.listen, "FEDRING_LISTEN");
      !listen.empty()) {
    port.listen = job::parse_binding(listen);
  } else if (port.is_dialled) {
    port.listen = {channels::host_facing(network.first_hop(network.broker().address))};
  }
  if (const std::string advertised = job::flag_or_environment(options.advertise, "FEDRING_ADVERTISE");
      !advertised.empty())
    port.advertise = job::parse_host(advertised);
  return port;
}

job::Job load_job(const std::string& option) {
  const std::string file = job::flag_or_environment(option, "FEDRING_JOB");
  if (file.empty()) refuse_missing("job file", "FEDRING_JOB");
  return job::load(file);
}

/// A rank's index is its rank, even if its launcher has handed one FEDRING_INDEX down to all ranks.
job::TrainerIndex index_of(const JoinOptions& options, const std::optional<ProcessGroup>& group) {
  const std::optional<job::TrainerIndex> index = job::find_trainer_index(options.index);
  if (!group && !index) refuse_missing("index", "FEDRING_INDEX");
  if (!group) return index.value();
  if (group->rank >= group->size || group->size > job::most_in_a_realm || !group->all_gather)
    throw InputError(fmt::format("a process group has an all_gather, and up to {} ranks that count from 0",
                                 job::most_in_a_realm));
  if (!options.index.empty() && index.value().index != group->rank) {
    throw InputError(
        fmt::format("the index is {}, and a trainer in a process group has its rank, {}, as its index",
                    options.index, group->rank));
  }
  return {group->rank, index ? index->on_host : group->rank};
}

}  // namespace

Setup resolve(const JoinOptions& options, const std::optional<ProcessGroup>& group) {
  job::Job job = load_job(options.job);
  const auto require_known = [&job](const std::string& realm) {
    if (job.role_in(realm) != nullptr) return;
    throw InputError(fmt::format("{}: no realm is named {}; {}", job.file.string(), quote(realm),
                                 suggestion(realm, job.realms())));
  };
  std::string realm = job::flag_or_environment(options.realm, "FEDRING_REALM");
  if (realm.empty() && job::flag_or_environment(options.kit, "FEDRING_KIT").empty())
    refuse_missing("realm", "FEDRING_REALM");
  if (!realm.empty()) require_known(realm);
  const job::TrainerIndex index = index_of(options, group);

  const channels::Network network(
      job, {options.broker, options.kit, options.proxy, options.broker_ca, options.insecure});
  if (realm.empty()) require_known(realm = network.site());
  const job::TrainerId id{realm, index.index};
  network.require_holder(job::Principal::of(job, id));
  if (job.privacy.threshold && !network.holder())
    throw InputError(job.file.string() +
                     ": secure aggregation needs the site's kit; pass it or set FEDRING_KIT");
  channels::Port::Options port = port_for(job, realm, network, options);
  const std::string out = job::flag_or_environment(options.out, "FEDRING_OUT");
  std::filesystem::path folder = absolute(out.empty() ? job::default_out(job) : std::filesystem::path(out));
  return {std::move(job), id, index.on_host, std::move(port), std::move(folder)};
}

}  // namespace trainer

}  // namespace fedring
