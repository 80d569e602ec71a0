// What a streaming trainer knows of its *local weights*: the user's tensors, which training has moved away
// from the global model. They last from round to round, and each fragment's delta is measured from the global
// model.
//
// That delta is right only if every change of the global model has been mixed in. Otherwise it would undo the
// other sites' work. So a trainer that has missed a fragment begins again from the global model.
#pragma once

#include <utility>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

/// Whether a trainer that has trained on since `last` can go on with this work, and need not begin a round
/// anew.
inline bool goes_on_with(const Train& work, const BaseVersion& last) {
  return work.base_version.follows(last) && !work.base_version.closing && !work.saved &&
         !work.drops_local_weights;
}

/// What a member begins a round from, in a ring whose members step together and so need the same weights.
enum class FirstWeights : std::uint8_t {
  local,
  global,
  none,  ///< Others have begun from local weights that this member lacks, so it sits the round out.
};

/// `own` is this member's `StateStamp::weights`. A member that has begun from the global model has 0.
inline FirstWeights first_weights(std::span<const MemberState> members, std::uint64_t own,
                                  const BaseVersion& round) {
  for (const MemberState& each : members) {
    const bool has_begun = each.base_version == round && each.status != TrainingStatus::ready &&
                           each.status != TrainingStatus::excused;
    if (!has_begun) continue;
    if (each.optimizer.weights == 0) return FirstWeights::global;
    return each.optimizer.weights == own ? FirstWeights::local : FirstWeights::none;
  }
  const auto is_alike = [own](const MemberState& each) { return each.optimizer.weights == own; };
  return own != 0 && std::ranges::all_of(members, is_alike) ? FirstWeights::local : FirstWeights::global;
}

class LocalWeights {
 public:
  explicit LocalWeights(std::uint64_t fragments) : unsent_(fragments) {}

  /// Whether a round may go on from the local weights.
  [[nodiscard]] bool suit(const Train& work) const {
    const BaseVersion& base = work.base_version;
    return model_hash_ == base.model_hash && base.begins_round() && !base.closing &&
           !work.drops_local_weights;
  }
  /// They have been set to that global model.
  void reset(std::uint64_t model_hash) {
    model_hash_ = model_hash;
    std::ranges::fill(unsent_, 0);
  }
  /// A fragment has been missed.
  void give_up() { model_hash_ = 0; }
  void note_mixed(std::uint64_t model_hash) { model_hash_ = model_hash; }

  void add_samples(std::uint64_t samples) {
    for (std::uint64_t& each : unsent_) each = std::min(each + samples, most_samples);
  }
  /// The samples since the fragment was last sent, which are its weight.
  std::uint64_t take_samples(std::uint64_t fragment) { return std::exchange(unsent_.at(fragment - 1), 0); }

  /// For a site's saved state: the hash, and then each fragment's samples.
  [[nodiscard]] std::vector<std::uint64_t> save() const {
    std::vector<std::uint64_t> words = unsent_;
    words.insert(words.begin(), model_hash_);
    return words;
  }
  void load(std::span<const std::uint64_t> words) {
    if (words.size() != 1 + unsent_.size()) return give_up();
    model_hash_ = words.front();
    unsent_.assign(std::next(words.begin()), words.end());
  }

 private:
  std::uint64_t model_hash_ = 0;       // Of the global model that they have last been mixed with.
  std::vector<std::uint64_t> unsent_;  // By fragment.
};

}  // namespace fedring::roles::trainer
