#include "aggregator/checkpoint/event_log.hpp"

#include <algorithm>
#include <sstream>

#include "diagnostics/log.hpp"
#include "roles/monitoring/events.hpp"

namespace fedring::aggregator {
namespace {

using roles::Round;

std::string text_of(std::span<const std::string> lines) {
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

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
    // The evaluation of round N is logged with round N + 1, and so is undone when round N + 1 is.
    const bool is_evaluation_undone =
        heading.event == "eval" && heading.round >= finished && finished < reached;
    const bool is_end_undone =
        (heading.event == "round" || heading.event == "done") && heading.round > finished;
    if (!is_evaluation_undone && !is_end_undone) lines.push_back(line);
  }
  return lines;
}

}  // namespace

EventLog::EventLog(const std::filesystem::path& path, Round finished, const EventLogMark& mark)
    : file_(path) {
  const tensor::File file(path, tensor::File::Mode::update);
  const std::uint64_t size = file.size();
  std::uint64_t kept = mark.bytes;
  if (size < kept || (kept > 0 && file.read_text(kept - 1, 1) != "\n")) {
    log::warning("{} has been cut or replaced since the last checkpoint, so events are missing from it",
                 path.string());
    kept = 0;
  }
  std::vector<std::string> lines = still_true(file.read_text(kept, size - kept), finished);
  for (const std::string& line : mark.lines) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  for (const std::string& line : lines) {
    const auto heading = roles::events::heading_of(line);
    if (heading && heading->event == "eval") evaluated_ = std::max(evaluated_, std::optional(heading->round));
    if (heading && heading->event == "done") done_ = true;
  }
  const std::string tail = text_of(lines);
  file.write(kept, std::as_bytes(std::span(tail)));
  file.truncate(kept + tail.size());
}

void EventLog::append(std::span<const std::string> lines) { file_.append(text_of(lines)); }

}  // namespace fedring::aggregator
