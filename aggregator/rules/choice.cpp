#include "aggregator/rules/choice.hpp"

#include "aggregator/rules/program_rule.hpp"
#include "aggregator/rules/trimmed_mean.hpp"
#include "aggregator/rules/weighted_mean.hpp"
#include "job/accountant.hpp"
#include "trust/cipher.hpp"
#include "uplink/masking.hpp"

namespace fedring::aggregator {
namespace {

using Rule = std::shared_ptr<AggregationRule>;

class RuleByKind final : public AggregationRule {
 public:
  RuleByKind(Rule parameters, Rule buffers)
      : parameters_(std::move(parameters)), buffers_(std::move(buffers)) {}

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override {
    (block.kind == Kind::parameter ? parameters_ : buffers_)->combine(block, read, out);
  }

 private:
  Rule parameters_;
  Rule buffers_;
};

/// Adds Gaussian noise to the result of another rule. The noise's key is new, and is never stored.
class NoisyRule final : public AggregationRule {
 public:
  NoisyRule(Rule rule, double deviation)
      : rule_(std::move(rule)), noise_{trust::make_cipher_key(), deviation} {}

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override {
    rule_->combine(block, read, out);
    uplink::add_noise(noise_, block, out);
  }

 private:
  Rule rule_;
  roles::secure::Noise noise_;
};

class MaskedSum final : public AggregationRule {
 public:
  explicit MaskedSum(std::size_t terms) : terms_(terms) {}

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override {
    std::ranges::copy(read(0, block), out.begin());
    for (std::size_t term = 1; term < terms_; ++term) uplink::add_words(out, read(term, block));
  }

 private:
  std::size_t terms_;
};

/// Its one term is a masked sum.
class UnmaskedMean final : public AggregationRule {
 public:
  explicit UnmaskedMean(roles::secure::Unmasking unmasking) : unmasking_(std::move(unmasking)) {}

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override {
    uplink::unmask(unmasking_, block, read(0, block), out);
  }

 private:
  roles::secure::Unmasking unmasking_;
};

}  // namespace

// The weights of the order's terms are those that clip each delta, where the job has that.
Rule rule_for(const roles::Aggregate& order, const ShardId& shard, const ShardLayout& layout) {
  using enum job::Rule::Kind;
  if (order.unmasking) return std::make_shared<UnmaskedMean>(*order.unmasking);
  const job::Job& job = shard.tier.job();
  const job::Rule& rule = shard.tier.role().rule;
  const std::size_t terms = order.terms.size();
  if (job.privacy.threshold) return std::make_shared<MaskedSum>(terms);
  if (rule.kind == median || rule.kind == trimmed_mean)
    return std::make_shared<TrimmedMean>(terms, rule.trimmed_of(terms));

  Rule weighted = std::make_shared<WeightedMean>(order.terms);
  if (rule.kind == clip)
    return std::make_shared<RuleByKind>(
        weighted, std::make_shared<TrimmedMean>(terms, job::Rule{median}.trimmed_of(terms)));
  if (const auto& dp = job.privacy.site_dp)
    return std::make_shared<NoisyRule>(weighted,
                                       dp->noise * dp->clip / static_cast<double>(job::divisor_of(job)));
  if (!shard.rule_socket) return weighted;
  std::vector<std::uint64_t> samples(terms);
  std::ranges::transform(order.terms, samples.begin(), &roles::Aggregate::Term::samples);
  return std::make_shared<RuleByKind>(std::make_shared<ProgramRule>(*shard.rule_socket, layout.layout().live,
                                                                    layout.slicing(), std::move(samples)),
                                      weighted);
}

}  // namespace fedring::aggregator
