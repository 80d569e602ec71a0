#include "aggregator/journal.hpp"

#include <algorithm>
#include <sstream>

#include "diagnostics/log.hpp"
#include "roles/events.hpp"

namespace fedring::aggregator {
namespace {

using roles::Round;

/// The lines after the mark that are still true of a job that goes on from `finished`.
std::vector<std::string> still_true(const std::string& tail, Round finished) {
  std::vector<std::pair<std::string, roles::events::Heading>> events;
  Round reached;
  std::istringstream stream(tail);
  for (std::string line; std::getline(stream, line);) {
    const auto heading = roles::events::heading_of(line);
    if (!heading) continue;
    if (heading->event == "round") reached = std::max(reached, heading->round);
    events.emplace_back(line, *heading);
  }
  std::vector<std::string> lines;
  for (const auto& [line, heading] : events) {
    // A round's evaluation is logged with the round after it, and is undone with that one.
    const bool undone = heading.event == "round"
                            ? heading.round > finished
                            : heading.event == "eval" && heading.round >= finished && heading.round < reached;
    if (!undone) lines.push_back(line);
  }
  return lines;
}

}  // namespace

Journal::Journal(const std::filesystem::path& path, Round finished, const JournalMark& mark)
    : file_(path, tensor::File::Mode::update), bytes_(mark.bytes) {
  const std::uint64_t size = file_.size();
  if (size < bytes_) {
    log::warning("{} is shorter than at the last checkpoint, so events are missing from it", path.string());
    bytes_ = 0;
  }
  std::vector<std::string> lines = still_true(file_.read_text(bytes_, size - bytes_), finished);
  for (const std::string& line : mark.lines) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  for (const std::string& line : lines) {
    const auto heading = roles::events::heading_of(line);
    if (heading && heading->event == "eval") evaluated_ = std::max(evaluated_, heading->round);
    if (heading && heading->event == "done") done_ = true;
  }
  append(lines);
  file_.truncate(bytes_);
}

void Journal::append(std::span<const std::string> lines) {
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  synced_ = false;
  file_.write(bytes_, std::as_bytes(std::span(text)));
  bytes_ += text.size();
}

void Journal::sync() {
  if (!synced_) file_.sync();
  synced_ = true;
}

}  // namespace fedring::aggregator
