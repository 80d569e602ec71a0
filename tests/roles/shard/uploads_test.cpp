#include "roles/shard/uploads.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::shard {
namespace {

struct CountedSlices {
  int missing = 0;

  [[nodiscard]] bool is_whole() const { return missing == 0; }
};

}  // namespace

TEST_CASE("an upload that a shard expects") {
  const job::Job job = test::parsed(test::synthetic_job());
  int reports = 0;
  Uploads<CountedSlices> uploads(job, {.allocate = [](const UploadId&) { return CountedSlices{2}; },
                                       .report = [&](const UploadReceived&) { ++reports; }});
  const Hello sender{{"eu", 0}, {1}};
  const UploadId id{sender.id, sender.incarnation, {1}};
  const BaseVersion first{{1}};
  uploads.begin_round({.base_version = first});
  uploads.expect(sender, {id.serial, first});
  const auto upload = uploads.find(id);
  REQUIRE(upload != nullptr);

  SECTION("is reported once, when it is whole") {
    upload->tensors.missing = 1;
    uploads.report_if_whole(*upload);
    CHECK(reports == 0);
    upload->tensors.missing = 0;
    uploads.report_if_whole(*upload);
    uploads.expect(sender, {id.serial, first});  // The committer has dialled again.
    CHECK(reports == 1);
  }
  SECTION("gives way to its sender's next upload, unless it is whole") {
    const bool is_whole = GENERATE(false, true);
    if (is_whole) upload->tensors.missing = 0;
    uploads.expect(sender, {{2}, first});
    CHECK((uploads.find(id) != nullptr) == is_whole);
    CHECK(uploads.newest_of(sender)->id.serial.value == 2);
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
