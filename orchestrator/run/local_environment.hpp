// The broker and the kits that `fedring run` gives its workers: either those that the user names, or private
// ones that end with the run.
#pragma once

#include "channels/stream/network.hpp"
#include "orchestrator/run/local_broker.hpp"

namespace fedring::orchestrator {

/// Puts the passwords that a plan leaves out into this process's environment, for its children.
void hand_down_passwords(const channels::Network& network, const job::Access& access);

class LocalEnvironment {
 public:
  /// `access` is as in a deployment. The private broker's files, and throwaway kits, go into `folder`.
  LocalEnvironment(const job::Job& job, job::Access access, bool secure, std::filesystem::path folder);

  /// The workers' access, for the plan. The passwords that a plan leaves out are in this process's
  /// environment.
  [[nodiscard]] const job::Access& access() const { return access_; }
  /// The launcher's own access, for watching the job.
  [[nodiscard]] const channels::Network& network() const { return network_; }
  /// Null unless the broker is private.
  [[nodiscard]] Child* broker() { return broker_ ? &broker_->process() : nullptr; }
  void restart_broker();

 private:
  struct TemporaryFolder {
    explicit TemporaryFolder(std::filesystem::path path) : folder(std::move(path)) {}
    TemporaryFolder(TemporaryFolder&&) = delete;
    ~TemporaryFolder();

    std::filesystem::path folder;
  };

  job::Access access_;
  std::filesystem::path folder_;
  std::optional<TemporaryFolder> kits_;
  std::optional<std::filesystem::path> broker_kit_;
  std::optional<LocalBroker> broker_;
  channels::Network network_;
};

}  // namespace fedring::orchestrator
