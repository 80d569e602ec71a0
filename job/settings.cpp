#include "job/settings.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

template <class T>
void set(Settings& settings, const std::string& key, const T& value) {
  settings[key] = fmt::format("{}", value);
}

template <class Optimizer>
void add_optimizer(Settings& settings, const std::string& place, Optimizer optimizer) {
  const auto add = [&](auto& chosen) {
    set(settings, place + ".name", chosen.name);
    for (const Key& key : chosen.keys()) set(settings, place + "." + key.name, key.value);
  };
  std::visit(add, optimizer);
}

void add_mlp(Settings& settings, const Job& job, const Mlp& mlp) {
  set(settings, "model.name", "mlp");
  set(settings, "model.inputs", mlp.inputs);
  settings["model.hidden"] = fmt::format("[{}]", fmt::join(mlp.hidden, ", "));
  settings["model.classes"] = mlp.class_names.empty() ? std::to_string(mlp.classes)
                                                      : fmt::format("[{}]", fmt::join(mlp.class_names, ", "));
  set(settings, "training.epochs", job.training.epochs);
  set(settings, "training.batch", job.training.batch);
  set(settings, "training.shuffle", job.training.shuffle);
  if (job.data && job.data->split) {
    const auto alpha = job.data->split->dirichlet_alpha;
    settings["data.split"] = fmt::format("{} among {}", alpha ? fmt::format("dirichlet {}", *alpha) : "iid",
                                         counted(job.expected_trainers().size(), "trainer"));
  }
}

/// How a ring's members cut and carry their buffers. These settings may change when a job is resumed.
void add_packing(Settings& settings, const TrainerRole& role) {
  const RingSettings& ring = role.ring_settings;
  const auto key = [&](const char* name) { return fmt::format("the ring {} of role {}", name, role.name); };
  if (ring.compressed) set(settings, key("compression"), "bf16");
  if (ring.bucket_bytes) set(settings, key("bucket_bytes"), *ring.bucket_bytes);
  if (!ring.small_bytes) return;
  set(settings, key("num_packs"), ring.num_packs);
  set(settings, key("agg_small_grads_max_bytes"), *ring.small_bytes);
  set(settings, key("agg_small_grads_max_group"), ring.small_group);
}

void add_rule(Settings& settings, const AggregatorRole& role) {
  const Rule& rule = role.rule;
  const std::string place = "roles." + role.name + ".rule";
  if (rule.kind != Rule::Kind::mean) set(settings, place + ".name", name_of(rule.kind));
  if (rule.kind == Rule::Kind::trimmed_mean) set(settings, place + ".fraction", rule.fraction);
  if (rule.norm) set(settings, place + ".norm", *rule.norm);
}

/// The settings that must be the same at every site, and also when a job is resumed.
Settings lasting_settings_of(const Job& job) {
  Settings settings;
  set(settings, "name", job.name);
  set(settings, "seed", job.seed);
  add_optimizer(settings, "the aggregator's optimizer", job.aggregator.optimizer);
  if (const auto& dp = job.privacy.site_dp)
    settings["privacy.site_dp"] =
        fmt::format("clip {}, noise {} and delta {}", dp->clip, dp->noise, dp->delta);
  if (job.training.proximal_mu) set(settings, "training.fedprox.mu", *job.training.proximal_mu);
  if (job.init)
    set(settings, "model.init", (std::filesystem::path(*job.init) / "").parent_path().filename().string());
  for (const TrainerRole& role : job.trainers) {
    if (!role.program.empty()) set(settings, "roles." + role.name + ".program", role.program);
    if (!role.ring) continue;
    set(settings, "the ring sync of role " + role.name, role.ring == Sync::weights ? "weights" : "gradients");
  }
  if (const auto* mlp = std::get_if<Mlp>(&job.model)) add_mlp(settings, job, *mlp);
  if (job.steps) set(settings, "the uplink's sync", "gradients");
  if (const auto& streaming = job.streaming) {
    settings["the uplink's streaming"] =
        fmt::format("steps {}, fragments {}, delay {} and mix {}", streaming->steps, streaming->fragments,
                    streaming->delay, streaming->mix);
  }
  if (job.compression != Compression::none)
    set(settings, "the uplink's compression", name_of(job.compression));
  if (job.steps || std::holds_alternative<Mlp>(job.model))
    add_optimizer(settings, "training.optimizer", job.training.optimizer);
  if (const auto* synthetic = std::get_if<Synthetic>(&job.model)) {
    set(settings, "model.name", "synthetic");
    set(settings, "model.tensors", synthetic->tensors);
    set(settings, "model.elements", synthetic->elements);
  }
  return settings;
}

}  // namespace

Settings settings_of(const Job& job) {
  Settings settings = lasting_settings_of(job);
  if (job.has_programs()) settings.erase("model.init");  // Such a job's sites are told no path.
  if (job.federation_name() != job.name) set(settings, "federation", job.federation_name());
  for (const TrainerRole& role : job.trainers) add_packing(settings, role);
  if (job.privacy.threshold) set(settings, "privacy.secure_aggregation.threshold", *job.privacy.threshold);
  if (job.privacy.is_on()) settings["the realms"] = fmt::format("{}", fmt::join(job.realms(), ", "));
  add_rule(settings, job.aggregator);
  for (const AggregatorRole& role : job.middles) add_rule(settings, role);
  for (const AggregatorRole& role : job.middles) {
    for (const std::string& realm : role.realms) set(settings, "the aggregator of realm " + realm, role.name);
  }
  for (const auto& [one, other] : job.brokered)
    set(settings, fmt::format("the backend of the uplink between {} and {}", one, other), "mqtt");
  if (job.steps) {
    set(settings, "the uplink's schedule", name_of(job.steps->schedule));
    set(settings, "the uplink's slice_bytes", job.steps->slice_bytes);
  }
  return settings;
}

Settings settings_in(const std::string& object, const std::string& section) {
  Settings settings;
  const auto members = nlohmann::json::parse(object);
  for (const auto& [key, value] : members.items())
    settings[fmt::format("{}.{}", section, key)] = value.dump();
  return settings;
}

Settings checkpoint_settings_of(const Job& job) {
  Settings settings = lasting_settings_of(job);
  settings.merge(settings_in(job.params, "params"));
  for (const TrainerRole& role : job.trainers) {
    if (!role.command.empty())
      settings["roles." + role.name + ".command"] = fmt::format("{}", fmt::join(role.command, " "));
  }
  if (job.data) {
    settings["data.train"] = job.data->train.samples;
    settings["data.label"] = job.data->train.idx_labels.value_or(job.data->label);
    settings["data.features"] = fmt::format("[{}]", fmt::join(job.data->features, ", "));
  }
  return settings;
}

std::optional<std::string> difference(const Settings& here, const Settings& there) {
  Settings all = here;
  all.insert(there.begin(), there.end());
  std::vector<std::string> differences;
  for (const auto& entry : all) {
    const auto value_in = [&key = entry.first](const Settings& side) {
      return side.contains(key) ? side.at(key) : "not set";
    };
    if (value_in(here) == value_in(there)) continue;
    constexpr std::size_t longest_value = 200;
    differences.push_back(printable(fmt::format("{} is {} here and {} there", entry.first,
                                                clipped(value_in(here), longest_value),
                                                clipped(value_in(there), longest_value))));
  }
  if (differences.empty()) return std::nullopt;
  return fmt::format("{}", fmt::join(differences, "; "));
}

}  // namespace fedring::job
