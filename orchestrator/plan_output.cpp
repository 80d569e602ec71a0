#include "orchestrator/plan_output.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "diagnostics/wording.hpp"
#include "job/accountant.hpp"

namespace fedring::orchestrator {
namespace {

const char* kind_of(const job::Worker& worker) {
  return worker.kind == job::Worker::Kind::trainer ? "trainer" : "aggregator";
}

}  // namespace

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./:@+,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

std::string plan_as_text(std::span<const job::Worker> workers) {
  std::string text;
  for (const job::Worker& worker : workers) {
    std::string line;
    for (const auto& [name, value] : worker.environment)
      line += fmt::format("{}={} ", name, shell_word(value));
    for (const std::string& word : worker.command) line += shell_word(word) + ' ';
    line.pop_back();
    if (!worker.directory.empty()) line = fmt::format("(cd {} && {})", shell_word(worker.directory), line);
    text += fmt::format("# {}\n{}\n", worker.id, line);
  }
  return text;
}

std::string plan_as_json(std::span<const job::Worker> workers) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const job::Worker& worker : workers) {
    Json& entry = list.emplace_back(Json{{"id", worker.id},
                                         {"role", worker.role},
                                         {"kind", kind_of(worker)},
                                         {"realm", worker.realm},
                                         {"command", worker.command}});
    if (!worker.environment.empty()) entry["environment"] = worker.environment;
    if (!worker.directory.empty()) entry["directory"] = worker.directory.string();
  }
  return Json{{"workers", list}}.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

void print_privacy(const job::Job& job) {
  if (const auto threshold = job.privacy.threshold)
    fmt::print("secure aggregation: the hub learns only sums of at least {} of the {} sites\n", *threshold,
               job.realms().size());
  const std::optional<job::SiteDp>& dp = job.privacy.site_dp;
  if (!dp) return;
  const auto epsilon_of = [&](std::uint64_t rounds) {
    return job::Spending{}.plus(*dp, rounds).epsilon(dp->delta);
  };
  const std::uint64_t rounds = job::affordable_rounds(*dp, job.rounds);
  fmt::print("site_dp: epsilon {:.4f} at delta {:g}, after {}\n", epsilon_of(rounds), dp->delta,
             counted(rounds, "round"));
  if (rounds < job.rounds)
    fmt::print("max_epsilon ends the job there, as all {} rounds would spend {:.4f}\n", job.rounds,
               epsilon_of(job.rounds));
}

}  // namespace fedring::orchestrator
