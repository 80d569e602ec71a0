// Rings of real loopback connections, with all members on one loop.
#include <rapidcheck.h>

#include <cmath>
#include <deque>
#include <random>

#include "channels/collective/tcp_ring.hpp"
#include "tests/support/catch.hpp"

namespace fedring::channels {
namespace {

using tensor::Buffer;

class Rings {
 public:
  explicit Rings(std::size_t size, Duration patience = std::chrono::seconds(60)) {
    for (std::size_t i = 0; i < size; ++i)
      ports_.emplace_back(loop_, Port::Options{job_tag("test"), {"127.0.0.1", 0}, patience});
    members_.resize(size);
  }

  /// Member `rank` forms a view of the first `size` members.
  void form(std::uint64_t view, std::size_t size, std::size_t rank) {
    std::vector<job::Address> addresses;
    addresses.reserve(size);
    for (std::size_t i = 0; i < size; ++i) addresses.push_back(ports_[i].address());
    members_[rank].reset();
    members_[rank] = ports_[rank].form(view, addresses, rank);
  }

  void form(std::uint64_t view, std::size_t size) {
    for (std::size_t rank = 0; rank < size; ++rank) form(view, size, rank);
  }

  Collective& operator[](std::size_t rank) { return *members_[rank]; }
  void kill(std::size_t rank) { members_[rank].reset(); }

  std::vector<Outcome> await(const std::vector<Handle>& handles) {
    std::vector<Outcome> outcomes(handles.size());
    std::size_t left = handles.size();
    for (std::size_t i = 0; i < handles.size(); ++i) {
      handles[i].then([&, i](const Outcome& outcome) {
        outcomes[i] = outcome;
        if (--left == 0) loop_.stop();
      });
    }
    loop_.run();
    return outcomes;
  }

  bool succeed(const std::vector<Handle>& handles) {
    return std::ranges::none_of(await(handles),
                                [](const Outcome& outcome) { return outcome.failure.has_value(); });
  }

 private:
  Loop loop_;
  std::deque<RingPort> ports_;
  std::vector<std::unique_ptr<Collective>> members_;
};

Buffer random_floats(std::size_t count, std::size_t seed) {
  Buffer buffer = Buffer::unpooled(count * sizeof(float));
  std::minstd_rand random(seed + 1);
  for (float& value : buffer.floats()) value = static_cast<float>(random() % 2001) / 1000 - 1;
  return buffer;
}

/// Whether an allreduce gives everyone the same bits, close to a double-precision sum, and leaves the inputs
/// intact. Rank `idle` has no input.
bool reduces_correctly(Rings& rings, std::size_t size, std::size_t count, Reduction::Op op,
                       std::size_t idle) {
  std::vector<Reduction> calls;
  std::vector<Handle> handles;
  std::vector<double> expected(count, op == Reduction::Op::sum ? 0 : -INFINITY);
  for (std::size_t rank = 0; rank < size; ++rank) {
    const Buffer input = rank == idle ? Buffer{} : random_floats(count, rank);
    const float weight = 1 / static_cast<float>(rank + 2);
    for (std::size_t i = 0; i < input.floats().size(); ++i) {
      const double value = input.floats()[i];
      expected[i] = op == Reduction::Op::sum ? expected[i] + weight * value : std::max(expected[i], value);
    }
    handles.push_back(
        rings[rank].allreduce(calls.emplace_back(Reduction{input, random_floats(count, 99), weight, op})));
  }
  bool correct = rings.succeed(handles);
  for (std::size_t rank = 0; rank < size; ++rank) {
    correct = correct && calls[rank].output.text() == calls[0].output.text() &&
              (rank == idle || calls[rank].input.text() == random_floats(count, rank).text());
  }
  return correct && std::ranges::equal(calls[0].output.floats(), expected,
                                       [](float a, double b) { return a == b || std::abs(a - b) < 1e-6; });
}

}  // namespace

TEST_CASE("allreduce is right for any ring and size also with fewer elements than members") {
  REQUIRE(rc::check([](bool sum) {
    const auto size = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(1, 8));
    const auto count = *rc::gen::inRange<std::size_t>(0, 300);
    Rings rings(size);
    rings.form(1, size);
    RC_ASSERT(reduces_correctly(rings, size, count, sum ? Reduction::Op::sum : Reduction::Op::max,
                                *rc::gen::inRange<std::size_t>(0, 12)));
  }));
}

TEST_CASE("allreduce is right for more than the sockets can hold") {
  const std::size_t size = GENERATE(1, 2, 3);
  Rings rings(size);
  rings.form(1, size);
  CHECK(reduces_correctly(rings, size, 4'000'003, Reduction::Op::sum, size));
}

TEST_CASE("operations that are queued together run in order") {
  constexpr std::size_t size = 4;
  const std::size_t source = GENERATE(0, 2, 3);
  const std::size_t count = GENERATE(0, 1, 400'001);
  Rings rings(size);
  rings.form(1, size);
  std::vector<Buffer> buffers;
  std::vector<Handle> handles;
  for (std::size_t rank = 0; rank < size; ++rank) {
    handles.push_back(rings[rank].broadcast(buffers.emplace_back(random_floats(count, rank)), source));
    handles.push_back(rings[rank].exchange(std::string(rank, 'x')));
  }
  const std::vector<Outcome> outcomes = rings.await(handles);
  for (std::size_t rank = 0; rank < size; ++rank) {
    CHECK((buffers[rank].text() == random_floats(count, source).text()));
    CHECK(outcomes[2 * rank + 1].records == std::vector<std::string>{"", "x", "xx", "xxx"});
  }
}

TEST_CASE("an exchange gives everyone all records however the ring falls into groups") {
  const std::size_t size = GENERATE(1, 2, 3, 15, 16, 17, 33, 70);
  Rings rings(size);
  rings.form(1, size);
  std::vector<std::string> records;
  records.reserve(size);
  for (std::size_t rank = 0; rank < size; ++rank)
    records.emplace_back(rank % 5 * 100, static_cast<char>(rank));
  for (int again = 0; again < 2; ++again) {
    std::vector<Handle> handles;
    handles.reserve(size);
    for (std::size_t rank = 0; rank < size; ++rank) handles.push_back(rings[rank].exchange(records[rank]));
    for (const Outcome& outcome : rings.await(handles)) CHECK(outcome.records == records);
    std::ranges::reverse(records);
  }
}

TEST_CASE("a death is blamed on the dead member alone and the next view works") {
  Rings rings(4);
  rings.form(1, 4);
  REQUIRE(reduces_correctly(rings, 4, 10, Reduction::Op::sum, 4));
  std::vector<Handle> handles;
  handles.reserve(3);
  for (std::size_t rank = 0; rank < 3; ++rank)
    handles.push_back(rings[rank].allreduce({random_floats(1'000'000, rank), random_floats(1'000'000, 9)}));
  rings.kill(3);
  CHECK(rings.await({handles[0]})[0].failure.value().peer == 3);
  CHECK_FALSE(rings.succeed({rings[0].exchange("too late")}));

  rings.form(2, 3);
  CHECK(rings.await({handles[1]})[0].failure.value().cause == "cancelled");
  CHECK(reduces_correctly(rings, 3, 1000, Reduction::Op::sum, 3));
}

TEST_CASE("cancelling waits for no peer") {
  Rings rings(2);
  rings.form(1, 2, 0);
  const Handle handle = rings[0].exchange("anyone?");
  CHECK_FALSE(handle.finished());
  rings[0].cancel();
  CHECK(handle.finished());
  CHECK(rings.await({handle})[0].failure.value().cause == "cancelled");
}

TEST_CASE("members of different views never pair up") {
  Rings rings(2, std::chrono::milliseconds(100));
  rings.form(1, 2, 0);
  rings.form(2, 2, 1);
  for (const Outcome& outcome : rings.await({rings[0].exchange("old"), rings[1].exchange("new")}))
    CHECK(outcome.failure);
}

TEST_CASE("members that make different calls fail rather than mix them") {
  Rings rings(2);
  rings.form(1, 2);
  const auto outcomes = rings.await(
      {rings[0].exchange("hello"), rings[1].allreduce({random_floats(64, 1), random_floats(64, 2)})});
  for (const Outcome& outcome : outcomes) CHECK(outcome.failure);
}

}  // namespace fedring::channels
