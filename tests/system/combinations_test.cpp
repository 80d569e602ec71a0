// Checks the manual's table of combinations: a pair of settings that it allows must learn, and any other pair
// must be refused.
#include <regex>

#include "diagnostics/error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"

namespace fedring::test {
namespace {

using Cells = std::vector<std::string>;

const std::map<std::string, std::string>& settings() {
  static const std::map<std::string, std::string> all{
      {"ring of weights", R"({"channels": {"ring": {"pair": ["trainer", "trainer"]}}})"},
      {"ring of gradients",
       R"({"channels": {"ring": {"pair": ["trainer", "trainer"], "sync": "gradients"}}})"},
      {"optimizer", R"({"roles": {"aggregator": {"optimizer": {"name": "fedyogi", "lr": 0.05}}}})"},
      {"fedprox", R"({"training": {"fedprox": {}}})"},
      {"tiers", R"({"roles": {"region": {"kind": "aggregator", "realms": {"eu": 1}}},
          "channels": {"low": {"pair": ["trainer", "region"]}, "high": {"pair": ["region", "aggregator"]}}})"},
      {"async", R"({"roles": {"aggregator": {"mode": "async", "target": 2}}})"},
      {"select", R"({"roles": {"aggregator": {"select": {"count": 2}}}})"},
      {"compression", R"({"channels": {"uplink": {"compression": "int8"}}})"},
      {"shards", R"({"roles": {"aggregator": {"shards": 2}}})"},
      {"target", R"({"roles": {"aggregator": {"target": 2}}})"},
      {"deadline", R"({"roles": {"aggregator": {"deadline_s": 30}}})"},
      {"steps", R"({"channels": {"uplink": {"sync": "gradients"}}})"}};
  return all;
}

/// Each row has a setting's name, and then a cell for each of the settings above it.
std::vector<Cells> rows_in_the_manual() {
  const std::string page = read_file(source_folder() / "docs/reference/federation.md");
  std::istringstream section(page.substr(page.find("## What combines")));
  std::vector<Cells> rows;
  for (std::string line; std::getline(section, line);) {
    std::smatch row;
    if (!std::regex_match(line, row, std::regex(R"(\| \d+ ([a-z ]+) \|(.*))"))) continue;
    Cells& cells = rows.emplace_back(Cells{row[1]});
    std::istringstream rest(row[2]);
    for (std::string word; rest >> word;) {
      if (word != "|") cells.push_back(word);
    }
  }
  return rows;
}

json job_with(const std::string& one, const std::string& other) {
  json job = mlp_job(R"({"rounds": 6, "channels": {"ring": null}, "model": {"hidden": [400]},
      "data": {"train": "data.csv", "test": "data.csv"}, "training": {"optimizer": {"lr": 0.02}},
      "roles": {"trainer": {"realms": {"eu": null, "eu/de": 2, "eu/fr": 1, "us": 1, "asia": 1}}}})");
  job = patched(patched(job, settings().at(one)), settings().at(other));
  for (const char* name : {"low", "high"}) {
    if (!job["channels"].contains(name)) continue;
    json uplink = job["channels"]["uplink"];
    uplink["pair"] = job["channels"][name]["pair"];
    job["channels"][name] = uplink;
  }
  return job;
}

void require_learning(const json& job) {
  Deployment deployment(job);
  deployment.folder().write("data.csv", csv_of(make_samples(32, 1)));
  const int status = deployment.run();
  INFO(deployment.last().output());
  REQUIRE(status == 0);
  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == 6);
  CHECK(deployment.events("leave").empty());
  CHECK(deployment.await_event("eval", {{"round", 6}})["metrics"]["loss"] <
        rounds.front()["metrics"]["loss"]);
}

}  // namespace

TEST_CASE("every pair of settings learns or is refused as the manual says") {
  const std::vector<Cells> rows = rows_in_the_manual();
  REQUIRE(rows.size() == settings().size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    REQUIRE(rows[row].size() == row + 1);
    for (std::size_t column = 0; column < row; ++column) {
      const std::string& cell = rows[row][column + 1];
      CAPTURE(rows[row][0], rows[column][0]);
      const json job = job_with(rows[row][0], rows[column][0]);
      if (cell == "yes") require_learning(job);
      if (cell == "**no**") CHECK_THROWS_AS(parsed(job), InputError);
      CHECK((cell == "yes" || cell == "**no**" || row == 1));
    }
  }
}

}  // namespace fedring::test
