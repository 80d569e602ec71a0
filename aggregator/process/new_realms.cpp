#include "aggregator/process/new_realms.hpp"

#include <algorithm>
#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "job/parse/parse.hpp"
#include "job/settings.hpp"

namespace fedring::aggregator {

void NewRealms::operator()(const std::string& realm) {
  std::error_code gone;
  if (job_->role_in(realm) != nullptr || !is_regular_file(job_->file, gone)) return;
  const auto changed = last_write_time(job_->file, gone);
  if (std::exchange(read_as_of_, changed) == changed) return;
  try {
    take_from(job::load(job_->file));
  } catch (const InputError& error) {
    log::warning("no new realm is taken from the job's file: {}", error.what());
  }
}

// A new realm expects no trainers, so the job waits for none. Its trainers come as joiners.
void NewRealms::take_from(const job::Job& edited) {
  const auto settings_with_params = [](const job::Job& job) {
    job::Settings settings = job::settings_of(job);
    settings.merge(job::settings_in(job.params, "params"));
    return settings;
  };
  if (const auto difference = job::difference(settings_with_params(*job_), settings_with_params(edited)))
    throw InputError("other settings have changed too: " + *difference);
  for (const std::string& realm : edited.realms()) {
    const auto role = std::ranges::find(job_->trainers, edited.role_in(realm)->name, &job::TrainerRole::name);
    if (job_->role_in(realm) != nullptr || role == job_->trainers.end()) continue;
    role->realms[realm] = 0;
    job_->text_for_sites = edited.text_for_sites;
    log::info("the job's file has the new realm {}", realm);
  }
}

}  // namespace fedring::aggregator
