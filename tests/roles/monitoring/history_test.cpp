#include "roles/monitoring/history.hpp"

#include <fmt/core.h>

#include "roles/monitoring/site_reports.hpp"
#include "roles/protocol/wire.hpp"
#include "tests/support/catch.hpp"

namespace fedring::roles {
namespace {

/// Every trainer of every realm takes part, and the last realm is the slowest.
events::RoundEnd round_of(std::uint64_t round, std::uint32_t realms, std::uint32_t trainers,
                          const Metrics& metrics) {
  events::RoundEnd end{.round = {round}, .seconds = 1.234567, .samples = realms, .metrics = metrics};
  for (std::uint32_t i = 0; i < realms; ++i) {
    const std::string realm = fmt::format("site-{}", i);
    end.commits.push_back({realm,
                           {realm},
                           std::vector(trainers, TrainerId{realm}),
                           1,
                           "tls",
                           {},
                           metrics,
                           Phases{0.123456, 0.123456 + i, 0.123456, 0.123456, 0.123456}});
  }
  return end;
}

}  // namespace

TEST_CASE("each point of a curve is the mean of the rounds since the one before") {
  const std::uint64_t rounds = GENERATE(1, 8, 9, 16, 17, 1000);
  Curve curve;
  for (std::uint64_t round = 1; round <= rounds; ++round) curve.add({round}, static_cast<double>(round), 8);
  REQUIRE(curve.rounds.size() <= 8);
  CHECK(curve.rounds.size() >= std::min<std::uint64_t>(rounds, 5));
  CHECK(curve.rounds.back().value == rounds);
  for (std::size_t i = 0; i < curve.rounds.size(); ++i) {
    const std::uint64_t first = i == 0 ? 1 : curve.rounds[i - 1].value + 1;
    CHECK(curve.values[i] == Approx(static_cast<double>(first + curve.rounds[i].value) / 2));
  }
}

TEST_CASE("what is retained stays small with 1000 trainers and 100000 rounds") {
  const auto [realms, most_kilobytes] =
      GENERATE(Catch::Generators::table<std::uint32_t, std::size_t>({{20, 40}, {1000, 110}}));
  const std::uint32_t size = 1000 / realms;
  Dashboard dashboard{.rounds = 100'000};
  History history;
  const auto note = [&](const events::Event& event) {
    dashboard.note(event);
    history.note({event});
  };
  for (std::uint32_t i = 0; i < 1000; ++i) {
    const TrainerId id{fmt::format("site-{}", i / size), i % size};
    dashboard.realms[id.realm].trainers.push_back(id);
    dashboard.realms[id.realm].committers = {id};
    dashboard.waiting_for.push_back(id.text());
    note(events::Join{id, id.realm});
    if (i == 0) note(events::Leave{id, id.realm, {}, "the one failure"});
  }
  for (std::uint64_t round = 1; round <= dashboard.rounds; ++round) {
    const double loss = 1 / static_cast<double>(round);
    const Metrics metrics{{"loss", loss}, {"accuracy", 1 - loss}};
    // To be quick, most rounds have one commit.
    const bool full = round % 1000 == 0 || round + 30 > dashboard.rounds;
    note(round_of(round, full ? realms : 1, size, metrics));
    events::Eval eval{{1, metrics}, {round}};
    for (std::uint32_t i = 0; full && i < realms; ++i) eval.realms[fmt::format("site-{}", i)] = {1, metrics};
    if (full) note(eval);
  }
  CHECK(encode(dashboard).size() < 1000 * most_kilobytes);
  CHECK(encode(history).size() < 100'000);
  CHECK(history.timeline.back().realms.contains(fmt::format("site-{}", realms - 1)));
  CHECK(history.incidents.front().text == "the one failure");
}

TEST_CASE("ever new metrics do not make the history grow") {
  History history;
  for (std::uint64_t round = 1; round <= 1000; ++round)
    history.note({round_of(round, 2, 1, {{fmt::format("a{}", round), 1}, {"loss", 1}})});
  CHECK(history.training.size() == history.limits.metrics);
  CHECK(history.training.at("loss").overall.rounds.back().value == 1000);
}

TEST_CASE("the totals of phases cover all rounds, and a site reads only its own") {
  History history;
  for (std::uint64_t round = 1; round <= 1000; ++round) history.note({round_of(round, 2, 1, {})});
  CHECK(history.phase_totals.value().at("site-0").train == Approx(123.456));
  CHECK(history.phase_totals.value().at("site-1").train == Approx(1123.456));
  CHECK(history.phase_totals.value().at("site-1").wait == Approx(123.456));

  std::map<std::string, Phases> read;
  const std::vector<std::string> sites{"site-1"};
  report_to_sites(history, sites,
                  [&](const std::string&, const History& own) { read = own.phase_totals.value(); });
  CHECK(read.size() == 1);
  CHECK(read.contains("site-1"));
}

TEST_CASE("a log is read in pieces of any size, and a round that was logged without phases counts too") {
  const std::string log =
      events::to_json(events::Stopping{{3}}, "j", 1) + "\n{}\n" +
      R"({"event":"round","job":"j","round":3,"time":2,"version":1,"bytes_up":1,"bytes_down":1,"seconds":1,)"
      R"("samples":1,"metrics":{"loss":4},"model_hash":"0","commits":[{"realm":"eu","committer":"eu/0",)"
      R"("trainers":["eu/0"],"samples":1,"via":"tcp"}]})"
      "\n";
  const std::size_t piece = GENERATE(1, 7, 1000);
  events::LineReader reader;
  History history;
  for (std::size_t at = 0; at < log.size(); at += piece) {
    for (const events::Logged& logged : reader.read(log.substr(at, piece))) history.note(logged);
  }
  CHECK(reader.unreadable() == 1);
  CHECK(history.counts == std::map<std::string, std::uint64_t>{{"round", 1}, {"stopping", 1}});
  CHECK(history.training.at("loss").overall.values == std::vector{4.0});
  CHECK(!history.phase_totals);
}

}  // namespace fedring::roles
