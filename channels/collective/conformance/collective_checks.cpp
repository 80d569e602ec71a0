#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "channels/collective/conformance/suite.hpp"
#include "tensor/cuda/passes.hpp"
#include "tensor/hash.hpp"
#include "tensor/layout.hpp"

namespace fedring::channels::conformance {
namespace {

using tensor::Buffer;
using Op = Reduction::Op;
using Numbers = std::function<double(std::size_t index)>;

/// More elements than any back end's pipeline holds, and divisible by no size of ring.
constexpr std::size_t large = 3'000'017;
/// How soon a channel manager would report a death.
constexpr Duration death_notice_time = std::chrono::milliseconds(300);

void require(bool condition, const std::string& expected) {
  if (!condition) throw RunError("expected " + expected);
}

Buffer on_host(Dtype dtype, std::size_t count, const Numbers& numbers) {
  namespace element = tensor::cuda::element;
  Buffer buffer = Buffer::unpooled(count * tensor::size_of(dtype));
  void* first = buffer.bytes().data();
  const bool fits_f32 = tensor::wide(dtype) == Dtype::f32;
  const bool is_integer = !tensor::is_float(dtype);
  for (std::int64_t i = 0; std::cmp_less(i, count); ++i) {
    if (dtype == Dtype::f64) element::store(dtype, first, i, numbers(i));
    if (fits_f32) element::store(dtype, first, i, static_cast<float>(numbers(i)));
    if (is_integer)
      element::with_integer(dtype, first, i,
                            [&]<class T>(T& number) { number = static_cast<T>(numbers(i)); });
  }
  return buffer;
}

/// Copies to the rank's device. It does not wait for the copy, so that the collective is tested on waiting.
Buffer place(Rank& rank, const Buffer& host) {
  Buffer placed = rank.device()->memory().take(host.size());
  rank.engine().copy(placed, host);
  return placed;
}

Buffer fetch(Rank& rank, const Buffer& placed) {
  Buffer host = Buffer::unpooled(placed.size());
  rank.engine().copy(host, placed);
  rank.engine().settle();
  return host;
}

/// One allreduce and its check. The terms are small whole numbers and halves, so every type holds every sum
/// exactly, in any order.
class Case {
 public:
  Case(Rank& rank, Dtype dtype, Op op, std::size_t count)
      : rank_(rank),
        original_(on_host(dtype, count, [&](std::size_t i) { return term(rank.rank(), i, dtype, op); })),
        reduction_{idle(rank.rank()) ? Buffer{} : place(rank, original_),
                   rank.device()->memory().take(original_.size()),
                   weight(rank.rank()),
                   op,
                   dtype,
                   rank.engine().mark()} {}

  Handle start() { return rank_.ring().allreduce(reduction_); }

  void verify() {
    const Dtype dtype = reduction_.dtype;
    const Op op = reduction_.op;
    const std::size_t count = original_.size() / tensor::size_of(dtype);
    const Buffer expected = on_host(dtype, count, [&](std::size_t i) {
      double result = op == Op::sum ? 0 : -INFINITY;
      for (std::size_t member = 0; member < rank_.size(); ++member) {
        const double own = term(member, i, dtype, op);
        if (!idle(member)) result = op == Op::sum ? result + weight(member) * own : std::max(result, own);
      }
      return result;
    });
    const std::string what =
        fmt::format("{} of {} {}", op == Op::sum ? "sum" : "maximum", count, tensor::name_of(dtype));
    require(fetch(rank_, reduction_.output).text() == expected.text(), "the right " + what);
    require(idle(rank_.rank()) || fetch(rank_, reduction_.input).text() == original_.text(),
            "an intact input after a " + what);
  }

 private:
  static bool idle(std::size_t member) { return member % 4 == 2; }
  static double weight(std::size_t member) { return member % 2 == 0 ? 1 : 0.5; }
  static double term(std::size_t member, std::size_t index, Dtype dtype, Op op) {
    const auto digit = static_cast<double>((index * 31 + index / 4099 + member * 5) % 7);
    if (op == Op::sum) return digit - 3;
    const bool is_unsigned = tensor::name_of(dtype).starts_with('U');
    return dtype == Dtype::boolean ? digit == 0 : is_unsigned ? 40 * digit : 15 * digit - 100;
  }

  Rank& rank_;
  Buffer original_;
  Reduction reduction_;
};

void check_types_and_sizes(Rank& rank) {
  std::vector<Case> cases;
  for (const std::size_t count : {0, 1, 5, 1021, 70'001}) {
    for (int type = 0; type <= static_cast<int>(Dtype::boolean); ++type) {
      const auto dtype = static_cast<Dtype>(type);
      cases.emplace_back(rank, dtype, Op::max, count);
      if (tensor::is_float(dtype)) cases.emplace_back(rank, dtype, Op::sum, count);
    }
  }
  cases.emplace_back(rank, Dtype::f32, Op::sum, large);
  std::vector<Handle> handles;
  handles.reserve(cases.size());
  for (Case& each : cases) handles.push_back(each.start());
  rank.complete(handles.back());
  require(std::ranges::all_of(handles, &Handle::finished), "operations to finish in order");
  for (Case& each : cases) each.verify();
}

void check_rounding(Rank& rank) {
  const auto mean_of = [&](Dtype dtype, const Numbers& numbers) {
    const Buffer input = place(rank, on_host(dtype, 10'007, numbers));
    const Buffer output = rank.device()->memory().take(input.size());
    rank.complete(rank.ring().allreduce(
        {input, output, 1 / static_cast<double>(rank.size()), Op::sum, dtype, rank.engine().mark()}));
    return fetch(rank, output);
  };
  const Buffer inexact = mean_of(
      Dtype::f32, [&](std::size_t i) { return std::sin(static_cast<double>(i * (rank.rank() + 1))); });
  const std::string hash = std::to_string(tensor::hash(inexact.bytes()));
  require(rank.complete(rank.ring().exchange(hash)).records == std::vector(rank.size(), hash),
          "the same bits at all members");
  require(tensor::all_finite(Dtype::f16, mean_of(Dtype::f16, [](std::size_t) { return 60'000; }).bytes()),
          "a mean of large fp16 numbers not to overflow");
}

void check_broadcasts(Rank& rank) {
  for (std::size_t source = 0; source < rank.size(); ++source) {
    for (const std::size_t bytes :
         {std::size_t{0}, std::size_t{1}, source + 1 == rank.size() ? 3 * large : 300'001}) {
      const auto bytes_of = [bytes](std::size_t member) {
        Buffer pattern = Buffer::unpooled(bytes);
        std::size_t i = 0;
        for (std::byte& each : pattern.bytes()) {
          each = static_cast<std::byte>((i + i / 4099 + member) % 251);
          ++i;
        }
        return pattern;
      };
      const Buffer buffer = place(rank, bytes_of(rank.rank()));
      rank.engine().settle();
      rank.ring().broadcast(buffer, source);
      const Outcome outcome = rank.complete(rank.ring().exchange(std::string(rank.rank(), 'x')));
      require(outcome.records.size() == rank.size() && outcome.records.back().size() == rank.size() - 1,
              "each member's record");
      require(fetch(rank, buffer).text() == bytes_of(source).text(),
              fmt::format("the {} bytes of rank {}", bytes, source));
    }
  }
}

/// One all-to-all and its check. One parcel is larger than any back end takes at a time, and some are empty.
class Parcels {
 public:
  Parcels(Rank& rank, std::size_t scale) : rank_(rank), scale_(scale) {}

  Handle start() {
    std::vector<Buffer> outgoing;
    std::vector<std::string> manifests;
    for (std::size_t member = 0; member < rank_.size(); ++member) {
      outgoing.push_back(parcel(rank_.rank(), member));
      std::vector<Buffer> theirs(rank_.size());
      for (std::size_t to = 0; to < rank_.size(); ++to) theirs[to] = Buffer::unpooled(bytes(member, to));
      manifests.push_back(Shuffle::manifest(theirs));
    }
    return rank_.ring().all_to_all(shuffle_.emplace(rank_.rank(), outgoing, manifests));
  }

  void verify() const {
    for (std::size_t member = 0; member < rank_.size(); ++member) {
      require(shuffle_.value().incoming()[member].text() == parcel(member, rank_.rank()).text(),
              fmt::format("the {} bytes that rank {} had for it", bytes(member, rank_.rank()), member));
      require(shuffle_.value().outgoing()[member].text() == parcel(rank_.rank(), member).text(),
              "intact parcels after an all-to-all");
    }
  }

 private:
  [[nodiscard]] std::size_t bytes(std::size_t from, std::size_t to) const {
    return scale_ * (from + 1 == rank_.size() && to + 1 == from ? 90 : (from + 2 * to) % 4);
  }
  [[nodiscard]] Buffer parcel(std::size_t from, std::size_t to) const {
    Buffer made = Buffer::unpooled(bytes(from, to));
    for (std::size_t i = 0; i < made.size(); ++i)
      made.bytes()[i] = static_cast<std::byte>(i + i / 4099 + 16 * from + to);
    return made;
  }

  Rank& rank_;
  std::size_t scale_;
  std::optional<Shuffle> shuffle_;
};

constexpr std::size_t large_scale = 100'003;

void check_all_to_all(Rank& rank) {
  for (const std::size_t scale : {std::size_t{0}, std::size_t{1}, large_scale}) {
    Parcels parcels(rank, scale);
    rank.complete(parcels.start());
    parcels.verify();
  }
}

void check_cancellation(Rank& rank) {
  Case reduction(rank, Dtype::f32, Op::sum, 500'009);
  if (rank.rank() + 1 < rank.size()) {  // The last rank never takes part.
    const Handle handle = reduction.start();
    Timer timer(rank.loop());
    timer.after(death_notice_time / 10, [&] { rank.ring().cancel(); });
    require(rank.await(handle).failure.has_value(), "a cancelled operation to fail");
    require(rank.await(reduction.start()).failure.has_value(), "a failure to fail later operations");
  }
  rank.form(rank.size());
  rank.complete(reduction.start());
  reduction.verify();
}

// Rank 0 cancels first. The other ranks may fail or succeed, but must not succeed with a wrong result.
void check_lone_cancellation(Rank& rank) {
  Case reduction(rank, Dtype::f32, Op::sum, large);
  rank.meet();
  Timer timer(rank.loop());
  timer.after(rank.rank() == 0 ? death_notice_time / 30 : death_notice_time, [&] { rank.ring().cancel(); });
  if (!rank.await(reduction.start()).failure) reduction.verify();
  timer.cancel();
  rank.form(rank.size());
}

void check_death(Rank& rank) {
  if (rank.size() == 1) return;
  Case reduction(rank, Dtype::f32, Op::sum, large);
  Parcels parcels(rank, large_scale / 10);
  rank.meet();
  Timer timer(rank.loop());
  const bool dies = rank.rank() + 1 == rank.size();
  timer.after(dies ? death_notice_time / 100 : death_notice_time,
              [&] { dies ? rank.die() : rank.ring().cancel(); });
  while ((!rank.await(reduction.start()).failure && !rank.await(parcels.start()).failure) || dies) {
  }
  timer.cancel();
  rank.form(rank.size() - 1);
  rank.complete(parcels.start());
  parcels.verify();
  rank.complete(reduction.start());
  reduction.verify();
}

}  // namespace

void check_collective(Rank& rank) {
  check_types_and_sizes(rank);
  check_rounding(rank);
  check_broadcasts(rank);
  check_all_to_all(rank);
  check_cancellation(rank);
  check_lone_cancellation(rank);
  check_death(rank);
}

}  // namespace fedring::channels::conformance
