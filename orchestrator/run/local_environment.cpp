#include "orchestrator/run/local_environment.hpp"

#include <cstdlib>

#include "channels/runtime/random_word.hpp"
#include "orchestrator/provision/provision.hpp"
#include "trust/kit.hpp"

namespace fedring::orchestrator {

LocalEnvironment::TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  remove_all(folder, ignored);
}

LocalEnvironment::LocalEnvironment(const job::Job& job, job::Access access, bool secure,
                                   std::filesystem::path folder)
    : access_(std::move(access)), folder_(std::move(folder)) {
  ::unsetenv("FEDRING_KIT");  // The workers would inherit this one kit, and each needs its own.
  if (secure) {
    for (const char* name : {"FEDRING_BROKER_CA", "FEDRING_INSECURE", "FEDRING_PROXY"}) ::unsetenv(name);
    const std::filesystem::path& kits = kits_.emplace(folder_ / ("kits-" + channels::random_word())).folder;
    provision(job, {.out = kits, .days = 3650});
    access_ = {.kit = kits};
    broker_kit_ = kits / job::Principal{job.federation_name(), job::Principal::Kind::broker}.folder();
  }
  if (secure || (access_.broker.empty() && access_.kit.empty() && !job.broker))
    access_.broker = job::Broker{broker_.emplace(folder_, std::nullopt, broker_kit_).address(), secure}.url();
  if (secure) {  // The broker needs its kit to start, so only now is the broker's port known.
    const job::Broker broker = job::parse_broker_url(access_.broker);
    for (const job::Principal& holder : job::Principal::all_in(job))
      trust::Kit::describe(access_.kit / holder.folder(), broker);
  }

  job::Access own = access_;
  if (!own.kit.empty())
    own.kit = own.kit / job::Principal{job.federation_name(), job::Principal::Kind::viewer}.folder();
  network_ = {job, own};
  hand_down_passwords(network_, access_);
}

void hand_down_passwords(const channels::Network& network, const job::Access& access) {
  ::setenv("FEDRING_BROKER_PASSWORD", network.broker().login.password.c_str(), 1);
  ::setenv("FEDRING_PROXY", access.proxy.c_str(), 1);
}

void LocalEnvironment::restart_broker() { broker_.emplace(folder_, network_.broker().address, broker_kit_); }

}  // namespace fedring::orchestrator
