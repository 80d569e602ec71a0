#include "aggregator/rules/program_rule.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::aggregator {
namespace {

constexpr const char* program_is_gone = "the aggregator's program has ended";

/// The part of `whole`, which has the wide numbers of `range`, that lies within `other`.
template <class Bytes, class Range, class Other>
Bytes overlap(Bytes whole, const Range& range, const Other& other) {
  const std::uint64_t widening = whole.size() / range.bytes;
  const std::uint64_t from = std::max(range.offset, other.offset);
  const std::uint64_t to = std::min(range.offset + range.bytes, other.offset + other.bytes);
  return from < to ? whole.subspan((from - range.offset) * widening, (to - from) * widening) : Bytes{};
}

}  // namespace

void ProgramRule::combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) {
  for (const tensor::Layout::Entry& entry : std::span(layout_.entries()).subspan(block.entry)) {
    if (entry.offset >= block.offset + block.bytes) break;
    const tensor::Out part = overlap(out, block, entry);
    if (part.empty()) continue;
    if (answered_ != &entry) ask_for(entry, read);
    std::ranges::copy(overlap(tensor::In(answer_), entry, block), part.begin());
  }
}

void ProgramRule::ask_for(const tensor::Layout::Entry& entry, const ReadTerm& read) {
  const tensor::Spec& spec = entry.spec;
  const nlohmann::json request{{"name", spec.name},
                               {"dtype", tensor::name_of(tensor::wide(spec.dtype))},
                               {"shape", spec.shape},
                               {"samples", samples_}};
  const std::string line = request.dump() + '\n';
  send(std::as_bytes(std::span(line)));
  for (std::size_t term = 0; term < samples_.size(); ++term) {
    for (const update::Slice& slice :
         slicing_.ending_in(entry.offset, entry.bytes + update::Cutting{}.most_bytes)) {
      for (const update::Slice& block : blocks_of(slice)) {
        if (block.offset < entry.offset + entry.bytes && entry.offset < block.offset + block.bytes)
          send(overlap(read(term, block), block, entry));
      }
    }
  }
  std::string reply;
  while (!reply.ends_with('\n')) receive(std::as_writable_bytes(std::span(&(reply += ' ').back(), 1)));
  if (const auto error = nlohmann::json::parse(reply); error.is_string())
    throw RunError(
        fmt::format("the aggregator's rule failed on {}:\n{}", quote(spec.name), error.get<std::string>()));
  answer_.resize(update::wide_bytes_of({spec.dtype, spec.kind, entry.offset, entry.bytes}));
  receive(answer_);
  answered_ = &entry;
}

void ProgramRule::send(tensor::In bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent <= 0) throw RunError(program_is_gone);
    bytes = bytes.subspan(sent);
  }
}

void ProgramRule::receive(tensor::Out bytes) const {
  while (!bytes.empty()) {
    const ssize_t received = TEMP_FAILURE_RETRY(::read(socket_, bytes.data(), bytes.size()));
    if (received <= 0) throw RunError(program_is_gone);
    bytes = bytes.subspan(received);
  }
}

}  // namespace fedring::aggregator
