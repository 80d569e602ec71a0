#include "orchestrator/viewing/report.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "orchestrator/viewing/logged_run.hpp"
#include "orchestrator/viewing/page.hpp"
#include "roles/protocol/json_codec.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

constexpr std::size_t most_compared_runs = 256;

roles::codec::Json overall_curves(const std::map<std::string, roles::History::Metric>& metrics) {
  roles::codec::Json curves = roles::codec::Json::object();
  for (const auto& [name, metric] : metrics) {
    curves[name] = {{"rounds", roles::codec::write(metric.overall.rounds)},
                    {"values", metric.overall.values},
                    {"pooled", metric.pooled.value_or(false)}};
  }
  return curves;
}

/// As `ComparedRun` in page/types.d.ts.
roles::codec::Json compared_run(const std::string& folder) {
  const LoggedRun run = read_run(folder);
  const JobStatus& status = run.status;
  roles::codec::Json json{{"folder", folder},
                          {"job", status.job},
                          {"state", status.state_name()},
                          {"headline", status.headline()},
                          {"round", status.dashboard.value().round.value},
                          {"settings", run.settings},
                          {"training", overall_curves(status.history.training)},
                          {"evaluation", overall_curves(status.history.evaluation)}};
  if (run.result) json["result"] = roles::codec::write(*run.result);
  return json;
}

std::string comparison_of(const std::vector<std::string>& folders) {
  if (folders.size() > most_compared_runs)
    throw InputError(
        fmt::format("a report compares up to {} folders, and got {}", most_compared_runs, folders.size()));
  roles::codec::Json runs = roles::codec::Json::array();
  for (const std::string& folder : folders) runs.push_back(compared_run(folder));
  return comparison_page(roles::codec::dump(runs));
}

}  // namespace

std::filesystem::path write_report(const std::vector<std::string>& folders, std::filesystem::path file) {
  const bool is_one = folders.size() == 1;
  if (file.empty()) file = std::filesystem::path(is_one ? folders.front() : "") / "report.html";
  if (file.extension() != ".html")
    throw InputError(fmt::format("{}: the report's name must end in .html", file.string()));
  const std::string text = is_one ? page(read_run(folders.front()).status, false) : comparison_of(folders);
  tensor::File(file, tensor::File::Mode::replace).write(0, std::as_bytes(std::span(text)));
  return file;
}

}  // namespace fedring::orchestrator
