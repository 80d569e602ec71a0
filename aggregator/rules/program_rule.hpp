// The rule of a user's own program, which has started this process and is at the other end of a socket.
// python/fedring/_aggregate.py is that end.
//
// For each parameter, the aggregator sends a line of JSON and then each commit's delta, in the wide type. The
// program answers with a line of JSON, which is null or its error, and then with the combined delta.
#pragma once

#include "aggregator/rules/rule.hpp"

namespace fedring::aggregator {

class ProgramRule final : public AggregationRule {
 public:
  /// `layout` and `slicing` are of the whole model, and must outlive this object. `samples` are by term.
  ProgramRule(int socket, const tensor::Layout& layout, const update::Slicing& slicing,
              std::vector<std::uint64_t> samples)
      : socket_(socket), layout_(layout), slicing_(slicing), samples_(std::move(samples)) {}

  /// For parameters only. All terms must be whole. Throws RunError with the program's error.
  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override;

 private:
  void ask_for(const tensor::Layout::Entry& entry, const ReadTerm& read);
  void send(tensor::In bytes) const;
  void receive(tensor::Out bytes) const;

  int socket_;
  const tensor::Layout& layout_;
  const update::Slicing& slicing_;
  std::vector<std::uint64_t> samples_;
  const tensor::Layout::Entry* answered_ = nullptr;
  std::vector<std::byte> answer_;
};

}  // namespace fedring::aggregator
