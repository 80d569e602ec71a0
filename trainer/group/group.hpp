// What the ranks of a program's own process group tell each other through that group. It runs on the user's
// thread. Each call but the accessors is a collective, which all ranks make together.
//
// The ranks' training has collectives of its own, so a rank that entered a round alone would hang. The ranks
// therefore meet before they apply to the job, and again before each round.
#pragma once

#include <optional>

#include "roles/trainer/retention.hpp"
#include "tensor/hash.hpp"
#include "trainer/model/local_model.hpp"
#include "update/sharding.hpp"

namespace fedring::trainer {

class Group {
 public:
  /// Throws InputError unless the ranks are of one realm and have one model. `model` must outlive this
  /// object.
  Group(ProcessGroup group, const Setup& setup, const LocalModel& model);
  Group(Group&&) = delete;

  [[nodiscard]] std::size_t rank() const { return group_.rank; }
  [[nodiscard]] const roles::GroupIdentity& identity() const { return identity_; }
  // These two require a sharded model.
  [[nodiscard]] const update::Sharding& live() const { return live_.value(); }
  [[nodiscard]] const update::Sharding& frozen() const { return frozen_.value(); }

  /// Returns rank 0's text.
  [[nodiscard]] std::string broadcast(const std::string& text) const {
    return group_.all_gather(text).front();
  }
  /// Whether all ranks have given the same text.
  [[nodiscard]] bool have_same(const std::string& text) const;
  /// As `roles::trainer::unfinished_save`.
  [[nodiscard]] std::optional<roles::Round> unfinished_save(const roles::trainer::SavedRounds& own) const;

  enum class Agreement : std::uint8_t { same_round, different_rounds, job_is_done };
  /// `own` is the round that this rank has been handed. It is empty if the job is done.
  [[nodiscard]] Agreement compare(const roles::BaseVersion& own) const;

  /// Returns the digest of the whole frozen layout. `owned` covers what this rank owns of it, and `held` has
  /// a hash of what this rank holds of each tensor. Throws InputError if replicas differ.
  [[nodiscard]] std::uint64_t frozen_digest(const tensor::Digest& owned,
                                            std::span<const std::uint64_t> held) const;

 private:
  /// The results are by rank.
  template <class Plain>
  std::vector<std::vector<Plain>> all_gather(std::span<const Plain> own) const;
  void require_same(const std::string& own, const std::string& what) const;
  [[nodiscard]] update::Sharding sharding_of(const tensor::Layout& whole, const tensor::Layout& local) const;

  ProcessGroup group_;
  const LocalModel& model_;
  roles::GroupIdentity identity_;
  std::optional<update::Sharding> live_;
  std::optional<update::Sharding> frozen_;
};

}  // namespace fedring::trainer
