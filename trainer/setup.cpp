#include "trainer/setup.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/parse.hpp"
#include "job/plan.hpp"

namespace fedring::trainer {
namespace {

std::string required(const std::string& given, const char* what, const char* variable) {
  std::string value = job::flag_or_environment(given, variable);
  if (value.empty())
    throw InputError(fmt::format("the trainer's {} is not given; pass it or set {}, as `fedring run` does",
                                 what, variable));
  return value;
}

}  // namespace

Setup resolve(const JoinOptions& options) {
  job::Job job = job::load(required(options.job, "job file", "FEDRING_JOB"));
  const std::string realm = required(options.realm, "realm", "FEDRING_REALM");
  if (job.role_in(realm) == nullptr) {
    throw InputError(fmt::format("{}: no realm is named {}; {}", job.file.string(), quote(realm),
                                 suggestion(realm, job.realms())));
  }
  const std::string index = required(options.index, "index", "FEDRING_INDEX");
  const auto id = job::TrainerId::parse(realm + "/" + index);
  if (!id || id->realm != realm || id->is_aggregator()) {
    throw InputError(fmt::format("the trainer's index is {}; expected a whole number from 0 to {}",
                                 quote(index), job::max_trainer_index));
  }
  const job::Address broker = job::require_broker(job, options.broker);
  const std::string listen = job::flag_or_environment(options.listen, "FEDRING_LISTEN");
  const std::string out = job::flag_or_environment(options.out, "FEDRING_OUT");
  std::filesystem::path folder = absolute(out.empty() ? job::default_out(job) : std::filesystem::path(out));
  return {std::move(job), *id, broker,
          listen.empty() ? std::nullopt : std::optional(job::parse_address(listen)), std::move(folder)};
}

}  // namespace fedring::trainer
