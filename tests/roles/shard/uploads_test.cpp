#include "roles/shard/uploads.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::shard {
namespace {

struct CountedSlices {
  Arrivals arrivals;

  [[nodiscard]] bool is_whole() const { return arrivals.whole(); }
};

}  // namespace

TEST_CASE("an upload that a shard expects") {
  const job::Job job = test::parsed(test::synthetic_job());
  int reports = 0;
  Uploads<CountedSlices> uploads(job, {.allocate = [](const UploadId&) { return CountedSlices{Arrivals(2)}; },
                                       .report = [&](const UploadReceived&) { ++reports; }});
  const Hello sender{{"eu", 0}, {1}};
  const UploadId id{sender.id, sender.incarnation, {1}};
  const BaseVersion first{{1}};
  uploads.begin_round({.base_version = first});
  uploads.expect(sender, {id.serial, first});
  const auto upload = uploads.find(id);
  REQUIRE(upload != nullptr);

  SECTION("is reported once, when it is whole") {
    uploads.arrive(*upload, 1);
    uploads.arrive(*upload, 1);
    CHECK(reports == 0);
    uploads.arrive(*upload, 0);
    uploads.expect(sender, {id.serial, first});  // The committer has dialled again.
    CHECK(reports == 1);
  }
  SECTION("gives way to its sender's next upload, unless it is whole") {
    const bool is_whole = GENERATE(false, true);
    uploads.arrive(*upload, 0);
    if (is_whole) uploads.arrive(*upload, 1);
    uploads.expect(sender, {{2}, first});
    CHECK((uploads.find(id) != nullptr) == is_whole);
    Hello again = sender;
    CHECK(uploads.greet(again).upload.value().tag == 2);
  }
  SECTION("has each slice aggregated once that slice has come from all terms, and again for a new order") {
    const UploadId other{{"us", 0}, {1}, {1}};
    Aggregate order{{7}, {{id}, {other}}};
    uploads.arrive(*upload, 1);
    uploads.take_terms(order);
    uploads.arrive(*uploads.find(other), 0);
    CHECK_FALSE(uploads.take_due());
    uploads.arrive(*uploads.find(other), 1);
    CHECK(uploads.take_due() == 1);
    CHECK_FALSE(uploads.take_due());

    order = {{8}, {{other}}};
    uploads.take_terms(order);
    uploads.arrive(*upload, 0);
    CHECK(uploads.take_due() == 0);
    CHECK(uploads.take_due() == 1);
    CHECK_FALSE(uploads.take_due());
  }
  SECTION("outlasts its round only while that round is under way") {
    uploads.begin_round({.base_version = {{2}}, .under_way = {Round{1}}});
    CHECK(uploads.find(id) != nullptr);
    uploads.begin_round({.base_version = {{3}}});
    uploads.expect(sender, {id.serial, first});
    CHECK(uploads.find(id) == nullptr);
  }
}

}  // namespace fedring::roles::shard
