#include <unistd.h>

#include <fstream>
#include <thread>

#include "channels/collective/conformance/suite.hpp"
#include "tests/support/catch.hpp"

namespace fedring::channels::conformance {

using job::Backend;

TEST_CASE("the host's back ends pass the conformance suite with 1 to 8 ranks") {
  const Backend backend = GENERATE(Backend::tcp, Backend::shm, Backend::hierarchical);
  const std::size_t size = GENERATE(range(1, 9));
  CAPTURE(job::name_of(backend), size);
  CHECK_NOTHROW(run_ranks({backend, size}, check_collective));
}

TEST_CASE("in shared memory a death is blamed on the dead member without a new view") {
  const auto blamed = run_ranks({Backend::shm, 3}, [](TrialMember& member) {
    const tensor::Buffer buffer = tensor::Buffer::unpooled(64);
    member.complete(member.ring().broadcast(buffer, 0));
    member.meet();
    if (member.rank() == 2) member.die();
    member.record(
        static_cast<double>(member.await(member.ring().allreduce({{}, buffer})).failure.value().peer));
    member.form(2);
  });
  CHECK(blamed == std::vector<double>{2});
}

TEST_CASE("in shared memory members that make different calls fail rather than mix them") {
  const auto failed = run_ranks({Backend::shm, 2}, [](TrialMember& member) {
    member.record(
        member.await(member.ring().allreduce({{}, tensor::Buffer::unpooled(64 * (member.rank() + 1))}))
            .failure.has_value());
  });
  CHECK(failed == std::vector<double>{1});
}

TEST_CASE("a member that waits in shared memory sleeps and its memory has no name to leave behind") {
  const auto figures = run_ranks({Backend::shm, 2}, [](TrialMember& member) {
    const tensor::Buffer buffer = tensor::Buffer::unpooled(64);
    member.complete(member.ring().broadcast(buffer, 0));
    const auto asleep = [](const std::string& pid) {
      std::string line;
      std::getline(std::ifstream("/proc/" + pid + "/wchan"), line);
      return line.find("poll") != std::string::npos;
    };
    const std::string first = member.complete(member.ring().exchange(std::to_string(::getpid()))).records[0];
    member.meet();
    while (member.rank() == 1 && !asleep(first)) std::this_thread::yield();
    member.complete(member.ring().allreduce({{}, buffer}));

    std::ifstream maps("/proc/self/maps");
    int unnamed = 0;
    for (std::string line; std::getline(maps, line);) unnamed += line.ends_with("/memfd:fedring (deleted)");
    member.record(unnamed);
  });
  CHECK(figures == std::vector<double>{1});
}

}  // namespace fedring::channels::conformance
