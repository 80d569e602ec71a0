#include "roles/aggregator/rounds/outliers.hpp"

#include "job/tier.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {
namespace {

using Names = std::vector<std::string>;

struct Site {
  std::uint64_t samples = 100;
  double delta = 1;
};

/// One commit for each site, in the realms a, b, c and so on.
Commits commits_of(const std::vector<Site>& sites) {
  Commits commits;
  for (const Site& site : sites) {
    const std::string realm(1, static_cast<char>('a' + commits.size()));
    commits[{realm}] = {.summary = {.shares = {{{realm}, site.samples}}}, .magnitudes = {site.delta}};
  }
  return commits;
}

/// The realms that are left out of the last round.
Names outliers_in(const std::vector<std::vector<Site>>& rounds, double model = 0, double margin = 100) {
  OutlierGuard guard(margin, {});
  guard.note_model({model});
  Names realms;
  for (const std::vector<Site>& sites : rounds) {
    Commits commits = commits_of(sites);
    realms.clear();
    for (const events::Rejected& each : guard.leave_out_outliers(commits, {1})) realms.push_back(each.realm);
    REQUIRE(with_samples(commits) == sites.size() - realms.size());
    guard.remember(commits);
  }
  return realms;
}

}  // namespace

TEST_CASE("a huge delta or count of samples is left out") {
  CHECK(outliers_in({{{}, {100, 1e30}}}) == Names{"b"});
  CHECK(outliers_in({{{100, 101}, {}, {}}}) == Names{"a"});
  CHECK(outliers_in({{{}, {1'000'000'000'000, 1}}}) == Names{"b"});
  CHECK(outliers_in({{{}, {}}, {{}, {10'001, 1}}}) == Names{"b"});
  CHECK(outliers_in({{Site{}}, {Site{100, 101}}}) == Names{"a"});
  CHECK(outliers_in({{{}, {}}, {{}, {100, 1e9}}, {{}, {100, 1e9}}}) == Names{"b"});
  CHECK(outliers_in({{{}, {9'000'000, 5e4}, {}}}) == Names{"b"});
  CHECK(outliers_in({{{}, {100'000, 2e4}, {}}}) == Names{"b"});
  CHECK(outliers_in({{{}, {100, 1e30}}}, 0, 0).empty());
}

TEST_CASE("honest commits pass") {
  SECTION("within the margin") { CHECK(outliers_in({{{}, {100, 100}}, {{}, {10'000, 10'000}}}).empty()); }
  SECTION("of a site that is a thousand times as large") {
    CHECK(outliers_in({{{}, {100'000, 1000}}}).empty());
    CHECK(outliers_in({{Site{}}, {{}, {100'000, 1000}}}).empty());
    CHECK(outliers_in({{{}, {100'000, 1000}}, {{}, {100'000, 1000}}}).empty());
  }
  SECTION("in a first round with nothing to compare") {
    CHECK(outliers_in({{{100, 0}, {100, 1e9}}}).empty());
  }
  SECTION("after a warm-up") {
    CHECK(outliers_in({{{100, 1e-9}, {100, 1e-9}}, {{}, {}}}).empty());
    CHECK(outliers_in({{Site{100, 1e-9}}, {Site{100, 0.5}}}).empty());
    CHECK(outliers_in({{Site{100, 1e-9}}, {Site{100, 2}}}, 5).empty());
  }
}

TEST_CASE("the default quorum is most of the committers") {
  const auto [settings, sites, quorum] = GENERATE(Catch::Generators::table<std::string, int, std::size_t>({
      {"{}", 1, 1},
      {"{}", 2, 2},
      {"{}", 4, 3},
      {"{}", 5, 3},
      {R"({"deadline_s": 1})", 2, 1},
      {R"({"deadline_s": 1})", 5, 3},
      {R"({"target": 2})", 5, 2},
      {R"({"select": {"count": 2}})", 5, 2},
      {R"({"quorum": 1})", 5, 1},
  }));
  test::json text = test::synthetic_job(R"({"channels": {"ring": null}})");
  text["roles"] = {{"aggregator", test::json::parse(settings)}, {"trainer", {{"realms", {{"eu", sites}}}}}};
  const job::Job job = test::parsed(text);
  CHECK(job::Tier(job).quorum() == quorum);
}

}  // namespace fedring::roles::aggregator
