// Real parties, with real kits and OpenSSL, against an honest collector and against ones that lie.
#include <cmath>
#include <numeric>

#include "roles/secure/collector.hpp"
#include "roles/secure/encoding.hpp"
#include "roles/secure/party.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"
#include "trust/authority.hpp"
#include "trust/kit.hpp"
#include "trust/pem.hpp"
#include "trust/signatures.hpp"
#include "uplink/kit_credentials.hpp"
#include "uplink/masking.hpp"
#include "uplink/primitives.hpp"
#include "uplink/release_file.hpp"

namespace fedring::uplink {
namespace {

using namespace roles::secure;
using Names = std::set<std::string>;

/// Sites a to e with a threshold of 3. Each site's one number is a power of ten.
class Sites {
 public:
  Sites() {
    for (const std::string& realm : job.realms()) issue(realm, realm);
    for (const std::string& realm : job.realms()) start(realm);
  }

  void issue(const std::string& realm, const std::string& kit) {
    const test::fs::path path = folder_.path() / kit;
    const trust::Key key = trust::make_key();
    const trust::Certificate certificate =
        authority_.issue({job.name, job::Principal::Kind::site, realm}, key, {}, std::chrono::hours(1));
    trust::write_key(path / trust::Kit::key_file, key);
    trust::write_text(path / trust::Kit::certificate_file, trust::to_pem({&certificate, 1}));
    trust::write_text(path / trust::Kit::authorities_file, trust::to_pem(authority_.chain()));
    trust::write_text(path / trust::Kit::revocations_file, trust::to_pem(authority_.revocations(), {}));
    trust::Kit::describe(path, job::parse_broker_url("mqtts://127.0.0.1:1"));
    if (kit == realm) pins_ += realm + " " + trust::fingerprint_of(key) + "\r\n";
  }
  void pin_at(const std::string& realm) {
    trust::write_text(folder_.path() / realm / trust::Kit::pins_file, pins_);
  }

  /// As after a restart of the site's process.
  void start(const std::string& realm, const std::string& subject = "round 1", const std::string& kit = {}) {
    const test::fs::path path = folder_.path() / (kit.empty() ? realm : kit);
    credentials_[realm] = credentials_of(job, channels::Network(job, {.kit = path}));
    ReleaseFile& releases = releases_.insert_or_assign(realm, ReleaseFile(path / "released")).first->second;
    const Words words{static_cast<std::uint64_t>(std::pow(10, realm[0] - 'a'))};
    parties_.erase(realm);
    parties_.try_emplace(realm, Means{&primitives, credentials_[realm].get(), &releases}, terms,
                         Party::Contribution{subject,
                                             {.name = realm, .realm = realm},
                                             [words](const Announcements&) { return Words(words); }});
  }

  Reply ask(const std::string& realm, const Request& request) { return parties_.at(realm).answer(request); }
  std::string refusal(const std::string& realm, const Request& request) {
    return ask(realm, request).refusal.value_or("");
  }

  /// Has the sites announce themselves, and returns the request to mask.
  Request roster_of(const Names& names, Attempt attempt = {1}) {
    Request request{Step::mask, attempt};
    for (const std::string& name : names)
      request.roster.push_back(ask(name, {Step::announce, attempt}).announcement.value());
    return request;
  }

  /// Runs an attempt as an honest collector would. The sites in `silent` say nothing in its last step.
  Collector collect(const Names& names, Attempt attempt, const Names& silent = {}) {
    Collector collector(primitives, terms, attempt, names);
    for (const Step step : {Step::announce, Step::mask, Step::unmask}) {
      if (collector.has_all_words()) collector.begin_unmasking();
      for (const std::string& name : names) {
        const auto request = collector.request_for(name);
        if (request && request->step == step && !(step == Step::unmask && silent.contains(name)))
          collector.hear(name, ask(name, *request));
      }
    }
    return collector;
  }

  const job::Job job =
      test::parsed(test::synthetic_job(R"({"privacy": {"secure_aggregation": {"threshold": 3}},
    "roles": {"aggregator": {"quorum": 3},
              "trainer": {"realms": {"eu": null, "us": null, "a": 1, "b": 1, "c": 1, "d": 1, "e": 1}}}})"));
  const Terms terms{job, Terms::Parties::sites};
  OpenSslPrimitives primitives;

 private:
  test::TempFolder folder_;
  trust::Authority authority_{folder_.path() / "authority", job.name, std::nullopt};
  std::string pins_;
  std::map<std::string, std::unique_ptr<roles::secure::Credentials>> credentials_;
  std::map<std::string, ReleaseFile> releases_;
  std::map<std::string, Party> parties_;
};

}  // namespace

TEST_CASE("a threshold of sites unmask the sum of all, and fewer unmask nothing") {
  Sites sites;
  const Names all{"a", "b", "c", "d", "e"};
  CHECK(sites.collect(all, {1}, {"a", "d"}).sum().value().words == Words{11111});
  CHECK_FALSE(sites.collect(all, {2}, {"a", "b", "d"}).sum());
}

TEST_CASE("a hub that says that a site has dropped out gets no second sum, even after the sites restart") {
  Sites sites;
  CHECK(sites.collect({"a", "b", "c", "d"}, {1}).sum().value().words == Words{1111});
  for (const char* realm : {"a", "b", "c"}) sites.start(realm);
  CHECK_THAT(sites.collect({"a", "b", "c"}, {2}).failure().value_or(""),
             ContainsSubstring("another sum for this round"));
  CHECK_FALSE(sites.collect({"c", "d", "e"}, {3}).sum());
  CHECK(sites.collect({"a", "b", "c", "d"}, {4}).sum().value().words == Words{1111});
}

TEST_CASE("trainers that share a folder know each other's releases, even past a line that was cut short") {
  const test::TempFolder folder;
  ReleaseFile first(folder.path() / "released");
  ReleaseFile second(folder.path() / "released");
  trust::write_text(folder.path() / "released", "1 31 6");
  CHECK(first.record({"1"}, {"a"}));
  CHECK_FALSE(second.record({"1"}, {"b"}));
  CHECK(second.record({"1"}, {"a"}));
  CHECK(second.record({"2"}, {"b"}));
  CHECK_FALSE(first.record({"2"}, {"a"}));
}

TEST_CASE("a site refuses a roster that is too small, padded, changed or without it") {
  Sites sites;
  Request request = sites.roster_of({"a", "b"});
  CHECK_THAT(sites.refusal("a", request), ContainsSubstring("the threshold is 3"));
  request.roster.push_back(request.roster.back());
  CHECK_THAT(sites.refusal("a", request), ContainsSubstring("a party twice"));
  CHECK_THAT(sites.refusal("a", sites.roster_of({"b", "c", "d"})), ContainsSubstring("lacks this party"));
  request = sites.roster_of({"a", "b", "c"});
  request.roster[1].public_key = sites.primitives.public_key_of(sites.primitives.make_secret());
  CHECK_THAT(sites.refusal("a", request), ContainsSubstring("has b, and its signature"));
  request = sites.roster_of({"a", "b", "c"});
  request.roster[1].certificate = request.roster[2].certificate;
  CHECK_THAT(sites.refusal("a", request), ContainsSubstring("certificate is not that site's"));
}

TEST_CASE("sites that were shown different rosters release nothing, and no site masks for two") {
  Sites sites;
  const Request small = sites.roster_of({"a", "b", "c"});
  const Request large = sites.roster_of({"a", "b", "c", "d"});
  const Reply of_a = sites.ask("a", small);
  CHECK(sites.ask("a", small).words == of_a.words);
  CHECK_THAT(sites.refusal("a", large), ContainsSubstring("another roster in this attempt"));
  const Request unmask{
      Step::unmask, {1}, {}, {{}, sites.ask("b", large).shares.at(0), sites.ask("c", small).shares.at(0)}};
  const Reply reply = sites.ask("a", unmask);
  CHECK_THAT(reply.refusal.value_or(""), ContainsSubstring("from another roster"));
  CHECK(reply.shares.empty());
}

TEST_CASE("a site refuses peers that were given another model, and messages of another attempt") {
  Sites sites;
  const Request old = sites.roster_of({"a", "b", "c"}, {1});
  const Request old_shares{
      Step::unmask, {2}, {}, {{}, sites.ask("b", old).shares.at(0), sites.ask("c", old).shares.at(0)}};
  const Request fresh = sites.roster_of({"a", "b", "c"}, {2});
  CHECK(fresh.roster[0].public_key != old.roster[0].public_key);
  CHECK(sites.ask("a", old).is_lost);
  Request replayed = fresh;
  replayed.roster[1] = old.roster[1];
  CHECK_THAT(sites.refusal("a", replayed), ContainsSubstring("has b, and its signature"));
  CHECK(sites.refusal("a", fresh).empty());
  CHECK_THAT(sites.refusal("a", old_shares), ContainsSubstring("another roster or attempt"));

  sites.start("c", "round 1, with a model that has no gradient");
  CHECK_THAT(sites.collect({"a", "b", "c"}, {3}).failure().value_or(""),
             ContainsSubstring("a refuses, as the roster has c"));
}

TEST_CASE("a hub that is the CA can forge a peer only for sites that have pinned no keys") {
  Sites sites;
  sites.pin_at("a");
  sites.start("a");
  CHECK(sites.collect({"a", "b", "c"}, {1}).sum());
  sites.issue("c", "forged");
  sites.start("c", "round 1", "forged");
  const Request request = sites.roster_of({"a", "b", "c"}, {2});
  CHECK(sites.refusal("b", request).empty());
  CHECK_THAT(sites.refusal("a", request), ContainsSubstring("key is not the one in pins.txt"));
}

// The limits are over six deviations wide.
TEST_CASE("a masked upload looks like noise, and is the same however it is sliced") {
  Sites sites;
  const Masking masking{
      {1000}, {}, {key_in(sites.primitives.make_secret())}, {key_in(sites.primitives.make_secret())}};
  std::vector<float> values(1U << 18U);
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<std::uint32_t> words(values.size());
  const tensor::In in = std::as_bytes(std::span(values));
  const tensor::Out out = std::as_writable_bytes(std::span(words));
  mask(masking, 1, {Dtype::f32, Kind::parameter, 0, in.size()}, in, out);

  std::vector<double> bytes(256);
  for (const std::byte each : out) ++bytes[static_cast<std::size_t>(each)];
  const double expected = static_cast<double>(out.size()) / 256;
  double chi_square = 0;
  for (const double count : bytes) chi_square += (count - expected) * (count - expected) / expected;
  CHECK(std::abs(chi_square - 255) < 160);
  double rises = 0;
  for (std::size_t i = 1; i < words.size(); ++i) rises += words[i] > words[i - 1] ? 1 : 0;
  CHECK(std::abs(rises - static_cast<double>(words.size()) / 2) < 1000);

  std::vector<std::uint32_t> part(5);
  mask(masking, 1, {Dtype::f32, Kind::parameter, 12, 20}, in.subspan(12, 20),
       std::as_writable_bytes(std::span(part)));
  CHECK(std::ranges::equal(part, std::span(words).subspan(3, 5)));

  const Masking other{{1000}, {}, masking.subtracted};
  std::vector<std::uint32_t> others(words.size());
  mask(other, 0, {Dtype::f32, Kind::parameter, 0, in.size()}, in, std::as_writable_bytes(std::span(others)));
  std::vector<float> sum(words.size());
  add_words(std::as_writable_bytes(std::span(words)), std::as_bytes(std::span(others)));
  unmask({{1}, {masking.added[0], {}}}, {Dtype::f32, Kind::parameter, 0, in.size()},
         std::as_bytes(std::span(words)), std::as_writable_bytes(std::span(sum)));
  CHECK(std::ranges::count_if(sum, [](float each) { return std::isnan(each); }) >
        100'000);  // The second seed is wrong.
}

}  // namespace fedring::uplink
