// A committer's part in the secure aggregation of one round: it is its site's party. It is made from the
// ring's result, which any member can commit, so a new committer simply joins the aggregator's next attempt.
#pragma once

#include "roles/secure/party.hpp"
#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

/// The factor that brings a delta within the norm that `site_dp` allows. Without that setting it is 1.
double clipping_factor(const job::Job& job, const DeltaSize& size);

/// What a trainer knows of a round beyond its ring's result.
struct Circumstances {
  bool has_taken_over = false;  ///< Another member may have committed that result before.
  std::set<std::string>
      configs;  ///< Each `params` and `training` that the aggregator has given it in this run.
};

class SecureCommit {
 public:
  struct Start {
    secure::Means means;
    std::string realm;
    HeldModel model;  ///< Only its version and its digest are used.
    Circumstances circumstances;
  };

  /// `job` must outlive this object.
  SecureCommit(const job::Job& job, const Start& start, const Result& result);

  [[nodiscard]] const BaseVersion& base_version() const { return base_version_; }
  /// Takes out of the ring's commit what only a sum may show.
  [[nodiscard]] Commit conceal(Commit commit) const;
  void answer(const secure::Request& request, Actions& actions);

 private:
  const job::Job& job_;
  BaseVersion base_version_;
  UpdateId update_;
  std::uint64_t samples_;
  DeltaSize size_;
  secure::Party party_;
};

}  // namespace fedring::roles::trainer
