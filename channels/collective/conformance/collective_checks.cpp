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
Buffer place(TrialMember& member, const Buffer& host) {
  Buffer placed = member.device()->memory().take(host.size());
  member.engine().copy(placed, host);
  return placed;
}

Buffer fetch(TrialMember& member, const Buffer& placed) {
  Buffer host = Buffer::unpooled(placed.size());
  member.engine().copy(host, placed);
  member.engine().settle();
  return host;
}

/// One allreduce and its check. The terms are small whole numbers and halves, so every type holds every sum
/// exactly, in any order.
class Case {
 public:
  Case(TrialMember& member, Dtype dtype, Op op, std::size_t count)
      : member_(member),
        original_(on_host(dtype, count, [&](std::size_t i) { return term(member.rank(), i, dtype, op); })),
        reduction_{idle(member.rank()) ? Buffer{} : place(member, original_),
                   member.device()->memory().take(original_.size()),
                   weight(member.rank()),
                   op,
                   dtype,
                   member.engine().mark()} {}

  Handle start() { return member_.ring().allreduce(reduction_); }

  void verify() {
    const Dtype dtype = reduction_.dtype;
    const Op op = reduction_.op;
    const std::size_t count = original_.size() / tensor::size_of(dtype);
    const Buffer expected = on_host(dtype, count, [&](std::size_t i) {
      double result = op == Op::sum ? 0 : -INFINITY;
      for (std::size_t member = 0; member < member_.size(); ++member) {
        const double own = term(member, i, dtype, op);
        if (!idle(member)) result = op == Op::sum ? result + weight(member) * own : std::max(result, own);
      }
      return result;
    });
    const std::string what =
        fmt::format("{} of {} {}", op == Op::sum ? "sum" : "maximum", count, tensor::name_of(dtype));
    require(fetch(member_, reduction_.output).text() == expected.text(), "the right " + what);
    require(idle(member_.rank()) || fetch(member_, reduction_.input).text() == original_.text(),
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

  TrialMember& member_;
  Buffer original_;
  Reduction reduction_;
};

void check_types_and_sizes(TrialMember& member) {
  std::vector<Case> cases;
  for (const std::size_t count : {0, 1, 5, 1021, 70'001}) {
    for (int type = 0; type <= static_cast<int>(Dtype::boolean); ++type) {
      const auto dtype = static_cast<Dtype>(type);
      cases.emplace_back(member, dtype, Op::max, count);
      if (tensor::is_float(dtype)) cases.emplace_back(member, dtype, Op::sum, count);
    }
  }
  cases.emplace_back(member, Dtype::f32, Op::sum, large);
  std::vector<Handle> handles;
  handles.reserve(cases.size());
  for (Case& each : cases) handles.push_back(each.start());
  member.complete(handles.back());
  require(std::ranges::all_of(handles, &Handle::finished), "operations to finish in order");
  for (Case& each : cases) each.verify();
}

void check_rounding(TrialMember& member) {
  const auto mean_of = [&](Dtype dtype, const Numbers& numbers) {
    const Buffer input = place(member, on_host(dtype, 10'007, numbers));
    const Buffer output = member.device()->memory().take(input.size());
    member.complete(member.ring().allreduce(
        {input, output, 1 / static_cast<double>(member.size()), Op::sum, dtype, member.engine().mark()}));
    return fetch(member, output);
  };
  const Buffer inexact = mean_of(
      Dtype::f32, [&](std::size_t i) { return std::sin(static_cast<double>(i * (member.rank() + 1))); });
  const std::string hash = std::to_string(tensor::hash(inexact.bytes()));
  require(member.complete(member.ring().exchange(hash)).records == std::vector(member.size(), hash),
          "the same bits at all members");
  require(tensor::all_finite(Dtype::f16, mean_of(Dtype::f16, [](std::size_t) { return 60'000; }).bytes()),
          "a mean of large fp16 numbers not to overflow");
}

// In bf16, 1 + 2⁻⁸ rounds to 1. So only a sum in fp32 keeps what the members after the first add.
void check_widening(TrialMember& member) {
  constexpr double small = 1.0 / 256;
  const auto sign = [](std::size_t i) { return i / 4099 % 2 == 0 ? 1.0 : -1.0; };
  const auto all_times = [&](double size) {
    return on_host(Dtype::bf16, large, [&](std::size_t i) { return sign(i) * size; });
  };
  const Buffer input = place(member, all_times(member.rank() == 0 ? 1 : small));
  const Buffer output = member.device()->memory().take(input.size());
  member.complete(member.ring().allreduce({.input = input,
                                           .output = output,
                                           .dtype = Dtype::bf16,
                                           .ready = member.engine().mark(),
                                           .widens = true}));
  require(
      fetch(member, output).text() == all_times(1 + small * static_cast<double>(member.size() - 1)).text(),
      "a sum of bf16 numbers to be rounded only once");
}

void check_broadcasts(TrialMember& member) {
  for (std::size_t source = 0; source < member.size(); ++source) {
    for (const std::size_t bytes :
         {std::size_t{0}, std::size_t{1}, source + 1 == member.size() ? 3 * large : 300'001}) {
      const auto bytes_of = [bytes](std::size_t rank) {
        Buffer pattern = Buffer::unpooled(bytes);
        std::size_t i = 0;
        for (std::byte& each : pattern.bytes()) {
          each = static_cast<std::byte>((i + i / 4099 + rank) % 251);
          ++i;
        }
        return pattern;
      };
      const Buffer buffer = place(member, bytes_of(member.rank()));
      member.engine().settle();
      member.ring().broadcast(buffer, source);
      const Outcome outcome = member.complete(member.ring().exchange(std::string(member.rank(), 'x')));
      require(outcome.records.size() == member.size() && outcome.records.back().size() == member.size() - 1,
              "each member's record");
      require(fetch(member, buffer).text() == bytes_of(source).text(),
              fmt::format("the {} bytes of rank {}", bytes, source));
    }
  }
}

/// One all-to-all and its check. One parcel is larger than any back end takes at a time, and some are empty.
class Parcels {
 public:
  Parcels(TrialMember& member, std::size_t scale) : member_(member), scale_(scale) {}

  Handle start() {
    std::vector<Buffer> outgoing;
    std::vector<std::string> size_lists;
    for (std::size_t member = 0; member < member_.size(); ++member) {
      outgoing.push_back(parcel(member_.rank(), member));
      std::vector<Buffer> theirs(member_.size());
      for (std::size_t to = 0; to < member_.size(); ++to) theirs[to] = Buffer::unpooled(bytes(member, to));
      size_lists.push_back(Shuffle::size_list(theirs));
    }
    return member_.ring().all_to_all(shuffle_.emplace(member_.rank(), outgoing, size_lists));
  }

  void verify() const {
    for (std::size_t member = 0; member < member_.size(); ++member) {
      require(shuffle_.value().incoming()[member].text() == parcel(member, member_.rank()).text(),
              fmt::format("the {} bytes that rank {} had for it", bytes(member, member_.rank()), member));
      require(shuffle_.value().outgoing()[member].text() == parcel(member_.rank(), member).text(),
              "intact parcels after an all-to-all");
    }
  }

 private:
  [[nodiscard]] std::size_t bytes(std::size_t from, std::size_t to) const {
    return scale_ * (from + 1 == member_.size() && to + 1 == from ? 90 : (from + 2 * to) % 4);
  }
  [[nodiscard]] Buffer parcel(std::size_t from, std::size_t to) const {
    Buffer made = Buffer::unpooled(bytes(from, to));
    for (std::size_t i = 0; i < made.size(); ++i)
      made.bytes()[i] = static_cast<std::byte>(i + i / 4099 + 16 * from + to);
    return made;
  }

  TrialMember& member_;
  std::size_t scale_;
  std::optional<Shuffle> shuffle_;
};

constexpr std::size_t large_scale = 100'003;

void check_all_to_all(TrialMember& member) {
  for (const std::size_t scale : {std::size_t{0}, std::size_t{1}, large_scale}) {
    Parcels parcels(member, scale);
    member.complete(parcels.start());
    parcels.verify();
  }
}

void check_cancellation(TrialMember& member) {
  Case reduction(member, Dtype::f32, Op::sum, 500'009);
  if (member.rank() + 1 < member.size()) {  // The last rank never takes part.
    const Handle handle = reduction.start();
    Timer timer(member.loop());
    timer.after(death_notice_time / 10, [&] { member.ring().cancel(); });
    require(member.await(handle).failure.has_value(), "a cancelled operation to fail");
    require(member.await(reduction.start()).failure.has_value(), "a failure to fail later operations");
  }
  member.form(member.size());
  member.complete(reduction.start());
  reduction.verify();
}

// Rank 0 cancels first. The other ranks may fail or succeed, but must not succeed with a wrong result.
void check_lone_cancellation(TrialMember& member) {
  Case reduction(member, Dtype::f32, Op::sum, large);
  member.meet();
  Timer timer(member.loop());
  timer.after(member.rank() == 0 ? death_notice_time / 30 : death_notice_time,
              [&] { member.ring().cancel(); });
  if (!member.await(reduction.start()).failure) reduction.verify();
  timer.cancel();
  member.form(member.size());
}

void check_death(TrialMember& member) {
  if (member.size() == 1) return;
  Case reduction(member, Dtype::f32, Op::sum, large);
  Parcels parcels(member, large_scale / 10);
  member.meet();
  Timer timer(member.loop());
  const bool dies = member.rank() + 1 == member.size();
  timer.after(dies ? death_notice_time / 100 : death_notice_time,
              [&] { dies ? member.die() : member.ring().cancel(); });
  while ((!member.await(reduction.start()).failure && !member.await(parcels.start()).failure) || dies) {
  }
  timer.cancel();
  member.form(member.size() - 1);
  member.complete(parcels.start());
  parcels.verify();
  member.complete(reduction.start());
  reduction.verify();
}

}  // namespace

void check_collective(TrialMember& member) {
  check_types_and_sizes(member);
  check_rounding(member);
  check_widening(member);
  check_broadcasts(member);
  check_all_to_all(member);
  check_cancellation(member);
  check_lone_cancellation(member);
  check_death(member);
}

}  // namespace fedring::channels::conformance
