#include "roles/secure/collector.hpp"

#include <fmt/core.h>

#include <cassert>
#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::secure {

Collector::Collector(Primitives& primitives, Terms terms, Attempt attempt, const std::set<std::string>& names)
    : primitives_(primitives), terms_(std::move(terms)), attempt_(attempt) {
  for (const std::string& name : names) places_.emplace(name, places_.size());
}

std::optional<Request> Collector::request_for(const std::string& name) const {
  if (!places_.contains(name) || replies_.contains(name) || failure_ || sum_) return std::nullopt;
  if (step_ == Step::mask) return request_to_mask();
  Request request{step_, attempt_};
  for (const auto& [sender, reply] : masked_) request.shares.push_back(reply.shares[places_.at(name)]);
  return request;
}

bool Collector::is_well_formed(const std::string& name, const Reply& reply) const {
  if (step_ == Step::announce) return reply.announcement && reply.announcement->name == name;
  return reply.shares.size() == places_.size() &&
         (step_ != Step::mask || !words_ || words_->size() == reply.words.size());
}

bool Collector::hear(const std::string& name, const Reply& reply) {
  const bool is_awaited = places_.contains(name) && !replies_.contains(name) && !failure_ && !sum_;
  if (!is_awaited || reply.attempt != attempt_ || reply.step != step_) return false;
  is_lost_ = is_lost_ || reply.is_lost;
  if (reply.is_lost) return false;
  if (reply.refusal || !is_well_formed(name, reply)) {
    fail(reply.refusal ? fmt::format("{} refuses, as {}", name, printable(*reply.refusal))
                       : name + " has sent a malformed reply");
    return false;
  }
  replies_[name] = {.announcement = reply.announcement, .shares = reply.shares};
  if (step_ == Step::mask) terms_.add(words_ ? *words_ : words_.emplace(reply.words.size()), reply.words);
  if (step_ == Step::unmask && replies_.size() == terms_.shares_needed(roster_)) finish();
  if (step_ != Step::announce || replies_.size() < places_.size()) return false;

  for (const auto& [each, announced] : std::exchange(replies_, {}))
    roster_.push_back(announced.announcement.value());
  step_ = Step::mask;
  failure_ = terms_.objection_to(roster_);
  return !failure_;
}

void Collector::begin_unmasking() {
  assert(has_all_words());
  masked_ = std::exchange(replies_, {});
  step_ = Step::unmask;
}

void Collector::finish() {
  std::map<std::size_t, std::vector<Bytes>> shares;
  for (const auto& [name, reply] : replies_) shares[places_.at(name)] = reply.shares;
  Sum sum{words_.value()};
  for (const Bytes& seed : primitives_.join(shares))
    terms_.add(sum.words, primitives_.mask(sum.seeds.emplace_back(key_in(seed)), sum.words.size()), true);
  if (sum.seeds.empty()) return fail("the sites' shares do not fit together");
  sum_ = std::move(sum);
}

bool Collector::can_do_without(const std::set<std::string>& names) const {
  if (step_ != Step::unmask)
    return std::ranges::none_of(names, [this](const auto& name) { return places_.contains(name); });
  const auto may_release = [&](const auto& entry) {
    return replies_.contains(entry.first) || !names.contains(entry.first);
  };
  return std::cmp_greater_equal(std::ranges::count_if(places_, may_release), terms_.shares_needed(roster_));
}

}  // namespace fedring::roles::secure
