#include "roles/aggregator/rounds/secure_round.hpp"

#include <fmt/core.h>

#include "roles/secure/encoding.hpp"

namespace fedring::roles::aggregator {

void SecureRound::begin(Commits parties, Time now) {
  parties_ = std::move(parties);
  lost_.clear();
  began_at_ = now;
  std::set<std::string> realms;
  for (const auto& [ring, commit] : parties_) realms.insert(ring.realm);
  collector_.emplace(primitives_, secure::Terms(job_, secure::Terms::Parties::sites),
                     attempt_ = attempt_.next(), realms);
  for (const auto& [ring, commit] : parties_) ask(ring);
}

bool SecureRound::lacks_upload(const CountedCommit& commit) const {
  if (collector_.value().step() != secure::Step::mask || commit.summary.shares.empty()) return false;
  const std::optional<UploadReceived> upload = shards_.received(masked(commit.upload));
  return !upload || !upload->has_tensors;
}

// A repeated request to mask makes the site go on with its upload.
void SecureRound::ask(const RingId& ring) {
  if (!is_under_way() || is_over() || !parties_.contains(ring) || !links_.all().contains(ring)) return;
  const auto& [link, hello] = links_.all().at(ring);
  const CountedCommit& commit = parties_.at(ring);
  if (hello.id != commit.upload.sender || hello.incarnation != commit.upload.incarnation) return;
  const std::optional<secure::Request> request = lacks_upload(commit)
                                                     ? collector_.value().request_to_mask()
                                                     : collector_.value().request_for(ring.realm);
  if (request) actions_.emplace_back(Tell{link, *request});
}

void SecureRound::hear(const RingId& ring, const secure::Reply& reply) {
  if (!is_under_way() || !parties_.contains(ring) || reply.attempt != attempt_) return;
  if (reply.is_lost) return static_cast<void>(lost_.insert(ring));
  const CountedCommit& commit = parties_.at(ring);
  const auto& announced = reply.announcement;
  if (announced && (announced->samples != commit.summary.samples() || announced->bounds != commit.magnitudes))
    return fail(ring.realm + " announces other samples or bounds than its commit has");
  if (!collector_.value().hear(ring.realm, reply)) return;
  for (const auto& [each, unused] : parties_) ask(each);
}

bool SecureRound::is_ready_to_unmask() const {
  return is_under_way() && !is_over() && collector_.value().has_all_words() &&
         std::ranges::none_of(parties_, [this](const auto& entry) { return lacks_upload(entry.second); });
}

// Sites refuse a second sum too, but a site forgets the first when it loses the trainer or the disk that
// knew.
// A fragment goes by the model that its round began with, since a refused fragment changes the next one's
// base.
void SecureRound::claim(const BaseVersion& round, std::uint64_t first_hash) {
  const std::string subject = fmt::format("run {}, round {}.{}, closing {}, model {}", round.run.value,
                                          round.round.value, round.fragment, round.closing, first_hash);
  const std::string statement = secure::statement_of(collector_.value().roster());
  if (!releases_.record(primitives_.hash(subject), primitives_.hash(statement)))
    fail(
        "the aggregator has asked to unmask another sum for this round, and the difference of the two could "
        "give a site away");
}

void SecureRound::unmask() {
  collector_.value().begin_unmasking();
  for (const auto& [ring, commit] : parties_) {
    if (links_.all().contains(ring)) actions_.emplace_back(Tell{links_.all().at(ring).link, Receipt{}});
    ask(ring);
  }
}

bool SecureRound::can_do_without(const std::set<RingId>& rings) const {
  std::set<std::string> realms;
  for (const RingId& ring : rings) realms.insert(ring.realm);
  return is_under_way() && collector_.value().can_do_without(realms);
}

std::set<RingId> SecureRound::awaited() const {
  std::set<RingId> rings;
  if (!is_under_way()) return rings;
  for (const auto& [ring, commit] : parties_) {
    if (lacks_upload(commit) || collector_.value().request_for(ring.realm)) rings.insert(ring);
  }
  return rings;
}

std::map<std::string, Counts> SecureRound::pooled_metrics() const {
  const secure::Collector& collector = collector_.value();
  if (!collector.sum()) return {};
  return secure::metrics_in(collector.sum().value().words, collector.roster(),
                            job_.privacy.threshold.value());
}

// The sum is checked only as it is unmasked. So the order is provisional, which leaves the optimiser's state
// as it is until the next round begins from the result.
Aggregate SecureRound::masked(Aggregate order) const {
  const secure::Collector& collector = collector_.value();
  for (Aggregate::Term& term : order.terms) term.upload = masked(term.upload);
  if (const auto& sum = collector.sum())
    order.unmasking = secure::unmasking_of(job_, collector.roster(), sum->seeds);
  order.provisional = true;
  return order;
}

}  // namespace fedring::roles::aggregator
