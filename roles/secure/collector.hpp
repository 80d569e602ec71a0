// The aggregator's side of one attempt at a secure sum, which roles/protocol/secure.hpp describes. The
// collector only relays what the parties have signed and sealed, and adds up their words. Its owner carries
// the messages.
#pragma once

#include "roles/secure/terms.hpp"

namespace fedring::roles::secure {

class Collector {
 public:
  struct Sum {
    Words words;
    std::vector<MaskKey> seeds;  ///< By the roster.
  };

  /// `primitives` must outlive this object.
  Collector(Primitives& primitives, Terms terms, Attempt attempt, const std::set<std::string>& names);

  /// What that party has yet to answer, if anything.
  [[nodiscard]] std::optional<Request> request_for(const std::string& name) const;
  /// The request to mask, whether or not a party has answered it.
  [[nodiscard]] Request request_to_mask() const { return {Step::mask, attempt_, roster_}; }
  /// Returns whether the reply has begun the next step, whose requests are then due.
  bool hear(const std::string& name, const Reply& reply);
  /// Whether only `begin_unmasking` is missing for the last step.
  [[nodiscard]] bool has_all_words() const {
    return step_ == Step::mask && replies_.size() == places_.size();
  }
  void begin_unmasking();
  void fail(const std::string& cause) { failure_ = failure_.value_or(cause); }

  [[nodiscard]] Attempt attempt() const { return attempt_; }
  [[nodiscard]] Step step() const { return step_; }
  [[nodiscard]] const Announcements& roster() const { return roster_; }
  /// Whether the attempt can be finished if these parties say no more.
  [[nodiscard]] bool can_do_without(const std::set<std::string>& names) const;
  /// A party has lost its keys, so a new attempt is due.
  [[nodiscard]] bool is_lost() const { return is_lost_; }
  /// Why these parties' sum cannot be had.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  [[nodiscard]] const std::optional<Sum>& sum() const { return sum_; }

 private:
  [[nodiscard]] bool is_well_formed(const std::string& name, const Reply& reply) const;
  void finish();

  Primitives& primitives_;
  Terms terms_;
  Attempt attempt_;
  std::map<std::string, std::size_t> places_;  // In the roster.
  Step step_ = Step::announce;
  std::map<std::string, Reply> replies_;  // To this step, without their words.
  Announcements roster_;
  std::map<std::string, Reply> masked_;
  std::optional<Words> words_;
  bool is_lost_ = false;
  std::optional<std::string> failure_;
  std::optional<Sum> sum_;
};

}  // namespace fedring::roles::secure
