// The uploads that one shard holds, and the rules for which of them the shard keeps.
//
// An upload is *expected* from the message that announces it, and *whole* once all of this shard's part has
// come. Only a whole upload is reported to the coordinator, so an upload that a death cuts short can never
// count. An upload outlasts its connection, so a committer that dials again resumes the transfer.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "diagnostics/error.hpp"
#include "roles/protocol/shard_messages.hpp"
#include "roles/shard/due_slices.hpp"

namespace fedring::roles::shard {

/// `Tensors` is the driver's storage for an upload's numbers. The type has `Arrivals arrivals`, and
/// `bool is_whole() const`, which is true for a default-constructed value.
template <class Tensors>
class Uploads {
 public:
  struct Upload {
    UploadId id;
    Tensors tensors;
    bool has_tensors = true;
    bool finite = true;
    Magnitudes magnitudes;
    Round round;               ///< The round that the sender named.
    CandidateVersion term_of;  ///< The last aggregation that was ordered to use this upload, if any.
    bool is_reported = false;
    std::map<std::uint64_t, double> squares;  ///< Where deltas are clipped: of each slice, by its offset.
  };
  using Shared = std::shared_ptr<Upload>;

  struct Handlers {
    std::function<Tensors(const UploadId&)> allocate;
    std::function<void(const UploadReceived&)> report;
  };

  /// `job` must outlive this object.
  Uploads(const job::Job& job, Handlers handlers) : job_(job), handlers_(std::move(handlers)) {}

  /// Of the open round. Empty before the first round, as is the base version of initial weights.
  [[nodiscard]] const BaseVersion& base_version() const { return base_version_; }
  [[nodiscard]] bool is_under_way(Round round) const { return std::ranges::binary_search(under_way_, round); }

  /// Keeps only the unused uploads of rounds that are still under way.
  void begin_round(const BeginRound& order) {
    base_version_ = order.base_version;
    under_way_ = order.under_way;
    due_ = {};
    std::erase_if(uploads_, [this](const auto& entry) {
      return entry.second->term_of || !is_under_way(entry.second->round);
    });
  }

  /// Makes room for the upload, unless its round is over. Throws ProtocolError if the sender's ring has used
  /// up its room.
  void expect(const Hello& sender, const AnnouncedUpload& announced) {
    if (announced.base_version != base_version_ && !is_under_way(announced.base_version.round)) return;
    const UploadId id{sender.id, sender.incarnation, announced.serial};
    // The sender has given up its earlier uploads. A whole upload may have counted already, so it stays,
    // unless it is masked.
    for (auto each = uploads_.lower_bound({id.sender, id.incarnation}); each != uploads_.lower_bound(id);)
      each = each->second->tensors.is_whole() && !job_.privacy.threshold ? std::next(each)
                                                                         : uploads_.erase(each);
    if (!uploads_.contains(id)) make_room_in_ring_of(id.sender);
    Upload& upload = *find_or_add(id, announced.has_tensors);
    if (!upload.round) upload.round = announced.base_version.round;
    report_if_whole(upload);
  }

  /// Null if the upload is not wanted.
  [[nodiscard]] Shared find(const UploadId& id) const {
    const auto found = uploads_.find(id);
    return found == uploads_.end() ? nullptr : found->second;
  }

  /// Answers a committer's hello with how far its newest upload has come, and adds that to the hello's count
  /// of slices.
  HelloReply greet(Hello& sender) const {
    const auto after = uploads_.upper_bound({sender.id, sender.incarnation, {UINT64_MAX}});
    if (after == uploads_.lower_bound({sender.id, sender.incarnation})) return {};
    const Upload& newest = *std::prev(after)->second;
    const std::uint64_t slices = newest.tensors.arrivals.leading();
    sender.slices_moved = sender.slices_moved.value_or(0) + slices;
    return {{{newest.id.serial.value, slices}}};
  }

  /// A slice has been checked and stored. Nothing more is aggregated of an upload that is not finite: the
  /// coordinator will leave that upload out of the next order.
  void arrive(Upload& upload, std::size_t index) {
    if (!upload.tensors.arrivals.add(index)) return;
    if (is_term(upload) && upload.finite) due_.note_arrival(index);
    report_if_whole(upload);
  }

  /// Each upload is reported once.
  void report_if_whole(Upload& upload) const {
    if (!upload.tensors.is_whole() || std::exchange(upload.is_reported, true)) return;
    double squares = 0;
    for (const auto& [offset, part] : upload.squares) squares += part;
    handlers_.report({.upload = upload.id,
                      .round = upload.round,
                      .finite = upload.finite,
                      .has_tensors = upload.has_tensors,
                      .magnitudes = upload.magnitudes,
                      .squares = squares});
  }

  /// The uploads of the order's terms, which may not have been announced here yet. Empty if an upload has no
  /// tensors: the coordinator has been told so, and will order another aggregation. Throws ProtocolError if a
  /// term is of a round that is over.
  std::vector<Shared> take_terms(const Aggregate& order) {
    due_ = {};
    std::vector<Shared> terms;
    std::vector<const Arrivals*> arrivals;
    for (const Aggregate::Term& term : order.terms) {
      Upload& upload = *terms.emplace_back(find_or_add(term.upload, true));
      if (!upload.has_tensors) return {};
      upload.term_of = order.candidate;
      if (term.stale && !is_under_way(term.stale))
        throw ProtocolError("a commit is for a round that is over");
      arrivals.push_back(upload.finite ? &upload.tensors.arrivals : nullptr);
    }
    due_ = {order.candidate, arrivals, terms.front()->tensors.arrivals.size()};
    return terms;
  }

  /// The next slice that has come from all terms of the last order, if there is one.
  std::optional<std::size_t> take_due() { return due_.take(); }

  const Shared& find_or_add(const UploadId& id, bool has_tensors) {
    if (const auto found = uploads_.find(id); found != uploads_.end()) return found->second;
    Upload upload{id, has_tensors ? handlers_.allocate(id) : Tensors{}, has_tensors};
    return uploads_[id] = std::make_shared<Upload>(std::move(upload));
  }

 private:
  [[nodiscard]] bool is_term(const Upload& upload) const {
    return upload.term_of && upload.term_of == due_.candidate();
  }

  // A ring has several uploads only if its committers die one after another. The unfinished uploads are then
  // those of dead committers.
  void make_room_in_ring_of(const TrainerId& sender) {
    constexpr std::ptrdiff_t most_of_a_ring = 8;
    const RingId ring = RingId::of(sender, job_);
    const auto in_realm = std::distance(uploads_.lower_bound({{ring.realm, 0}}),
                                        uploads_.lower_bound({TrainerId::aggregator_of(ring.realm)}));
    if (std::cmp_greater_equal(in_realm, job::most_in_a_realm + most_of_a_ring))
      throw ProtocolError("its realm has sent too many commits in this round");

    const auto is_of_ring = [&](const auto& entry) {
      return entry.first.sender.realm == ring.realm && RingId::of(entry.first.sender, job_) == ring;
    };
    if (std::ranges::count_if(uploads_, is_of_ring) < most_of_a_ring) return;
    const auto is_given_up = [&](const auto& entry) {
      return is_of_ring(entry) && !entry.second->tensors.is_whole() && !is_term(*entry.second);
    };
    if (std::erase_if(uploads_, is_given_up) == 0)
      throw ProtocolError("its ring has sent too many commits in this round");
  }

  const job::Job& job_;
  Handlers handlers_;
  BaseVersion base_version_;
  std::vector<Round> under_way_;
  std::map<UploadId, Shared> uploads_;
  DueSlices due_;
};

}  // namespace fedring::roles::shard
