#include "orchestrator/run/supervised.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <list>
#include <sstream>

#include "channels/runtime/loop.hpp"

namespace fedring::orchestrator {
namespace {

constexpr std::size_t most_lines_shown = 40;

std::string log_name(std::string id) {
  std::ranges::replace(id, '/', '_');
  return id + ".log";
}

}  // namespace

Supervised::Supervised(const job::Worker& worker, const std::filesystem::path& logs, const Extras& extras)
    : id_(worker.id),
      launch_{worker.command, logs / log_name(worker.id), worker.environment, worker.directory} {
  start(extras);
}

void Supervised::start(const Extras& extras) {
  Launch launch = launch_;
  launch.command.insert(launch.command.end(), extras.flags.begin(), extras.flags.end());
  launch.environment.insert(extras.environment.begin(), extras.environment.end());
  process_.emplace(launch);
}

void Supervised::restart(const Extras& extras) {
  assert(restarts_ < most_restarts);
  ++restarts_;
  start(extras);
}

std::string Supervised::exit_report() {
  return fmt::format("{} {} (its log is {}):{}", id_, process().exit_status().value().text(),
                     launch_.log.string(), output_tail(process()));
}

void share_the_machine(job::Worker& worker, std::size_t trainers) {
  const std::size_t share = channels::usable_cores().count() / std::max<std::size_t>(trainers, 1);
  if (std::getenv("OMP_NUM_THREADS") == nullptr)
    worker.environment["OMP_NUM_THREADS"] = std::to_string(std::max<std::size_t>(share, 1));
  worker.environment["PYTHONUNBUFFERED"] = "1";
}

std::string output_tail(const Child& child) {
  std::list<std::string> lines;
  std::istringstream output(child.output());
  for (std::string line; std::getline(output, line);) {
    if (line.find(" info: ") == std::string::npos) lines.push_back(line);
    if (lines.size() > most_lines_shown) lines.pop_front();
  }
  std::string text;
  for (const std::string& line : lines) text += "\n  " + line;
  return text;
}

}  // namespace fedring::orchestrator
