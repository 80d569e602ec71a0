#include "trainer/api/script_config.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "job/settings.hpp"
#include "trainer/runtime/inquiry.hpp"

namespace fedring::trainer {
namespace {

struct KnownConfig {
  std::optional<roles::RunConfig> config;
  bool has_read_params = false;
  bool has_read_training = false;
};

/// The result may be used for as long as its lock lives.
std::pair<std::unique_lock<std::mutex>, KnownConfig&> known_config_of(const job::Job& job) {
  static std::mutex mutex;
  static std::map<std::string, KnownConfig> by_job;
  std::unique_lock lock(mutex);
  return {std::move(lock), by_job[job.name]};
}

job::Settings settings_for_scripts(const std::string& params, const std::string& training) {
  job::Settings settings = job::settings_in(params, "params");
  settings.merge(job::settings_in(training, "training"));
  return settings;
}

}  // namespace

void ScriptConfig::ask_unless_known() const {
  if (known_config_of(setup_.job).second.config) return;
  take(ask_for_config(setup_, while_waiting_));
}

std::string ScriptConfig::params() const {
  ask_unless_known();
  const auto [lock, known] = known_config_of(setup_.job);
  known.has_read_params = true;
  return known.config.value().params;
}

std::string ScriptConfig::training() const {
  ask_unless_known();
  const auto [lock, known] = known_config_of(setup_.job);
  known.has_read_training = true;
  return known.config.value().training;
}

std::uint64_t ScriptConfig::rounds() const {
  ask_unless_known();
  return known_config_of(setup_.job).second.config.value().rounds;
}

void ScriptConfig::take(const roles::RunConfig& config) const {
  const job::Job& job = setup_.job;
  if (job.has_programs()) {
    if (const auto unlike = job::difference(settings_for_scripts(job.params, job.training_for_scripts),
                                            settings_for_scripts(config.params, config.training)))
      throw InputError("the aggregator's job is not the one that this site has accepted: " + *unlike);
  }
  const auto [lock, known] = known_config_of(job);
  const roles::RunConfig before = std::exchange(known.config, config).value_or(config);
  const auto as_read = [&read = known](const roles::RunConfig& each) {
    return settings_for_scripts(read.has_read_params ? each.params : "{}",
                                read.has_read_training ? each.training : "{}");
  };
  if (const auto unlike = job::difference(as_read(before), as_read(config)))
    throw RunError("the aggregator's job has changed since this program read it, so start it again: " +
                   *unlike);
}

// A site's copy that has no params at all leaves them to the aggregator.
std::vector<std::string> ScriptConfig::differences_from(const roles::RunConfig& config) const {
  const job::Job& job = setup_.job;
  const auto unless_absent = [](const std::string& own, const std::string& theirs) {
    return own == "{}" ? theirs : own;
  };
  std::vector<std::string> warnings;
  if (const auto unlike =
          job::difference(settings_for_scripts(unless_absent(job.params, config.params),
                                               unless_absent(job.training_for_scripts, config.training)),
                          settings_for_scripts(config.params, config.training)))
    warnings.push_back("its job file differs from the aggregator's, whose values it is given: " + *unlike);
  if (roles::hash_of_command(job.role_in(setup_.id.realm)->command) != config.command_hash) {
    warnings.emplace_back(
        "its command differs from the one in the aggregator's job file, which no site runs; put whatever the "
        "hub is to decide into params");
  }
  const bool has_built_in_keys = job.data || !std::holds_alternative<std::monostate>(job.model);
  if (has_built_in_keys && std::ranges::none_of(job.trainers, &job::TrainerRole::is_built_in)) {
    warnings.emplace_back(
        "its job file has data or model.name, which are for the built-in trainer; a program of your own "
        "makes its own model, and loads and splits its own data");
  }
  return warnings;
}

std::vector<std::string> ScriptConfig::unread() const {
  const auto [lock, known] = known_config_of(setup_.job);
  std::vector<std::string> warnings;
  if (!known.config || setup_.job.role_in(setup_.id.realm)->is_built_in()) return warnings;
  if (known.config->params != "{}" && !known.has_read_params)
    warnings.emplace_back("the job has params, and its program has not read them from run.params");
  if (known.config->training != "{}" && !known.has_read_training)
    warnings.emplace_back(
        "the job has training settings, and its program has not read them from run.training");
  return warnings;
}

}  // namespace fedring::trainer
