#include "roles/trainer/ring_member.hpp"

#include "tests/support/catch.hpp"
#include "update/model.hpp"
#include "update/update.hpp"

namespace fedring::roles::trainer {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

/// Two members, whose state exchanges and transfers end as soon as both have asked for them.
class Pair {
 public:
  explicit Pair(job::Sync sync, const job::Tensors& tensors = {})
      : members_{{{{sync}, tensors, {}, actions_[0]}, {{sync}, tensors, {}, actions_[1]}}} {
    change_view();
  }

  void change_view() {
    view_.number = view_.number.next();
    asked_ = {};
    for (const std::size_t rank : {0, 1}) members_.at(rank).join(view_, {rank});
    run();
  }

  void offer(std::uint64_t round, bool released, std::optional<Duration> time_left = {}) {
    members_[0].offer({{{round}}, released}, make<update::Model>(),
                      time_left ? std::optional(now_ + *time_left) : std::nullopt);
    run();
  }

  void finish_training(std::array<std::uint64_t, 2> state_hashes) {
    for (const std::size_t rank : {0, 1})
      members_.at(rank).on(
          Trained{started.at(rank).ticket, {{1}}, make<update::Update>(), {{.hash = state_hashes.at(rank)}}});
    run();
  }

  void finish_training_of_committer() {
    members_[0].on(Trained{started[0].ticket, {{1}}, make<update::Update>(), {}});
    run();
  }

  /// Returns the number of state exchanges in that time.
  int wait(Duration span) {
    exchanges = 0;
    for (const Time end = now_ + span; now_ < end; run()) now_ += milliseconds(10);
    return exchanges;
  }

  int exchanges = 0;
  std::array<Train, 2> started;

 private:
  template <class Tensors>
  static std::shared_ptr<const Tensors> make() {
    return std::make_shared<Tensors>();
  }

  [[nodiscard]] Transferred outcome_of(const Action& action) const {
    if (std::holds_alternative<Broadcast<ModelId>>(action)) return {view_.number, make<update::Model>()};
    if (std::holds_alternative<Broadcast<StateId>>(action)) return {view_.number, make<update::StateParts>()};
    return {view_.number, make<update::Update>()};
  }

  void run() {
    while (static_cast<int>(collect(0)) + static_cast<int>(collect(1)) == 2) {
      const std::array asked = std::exchange(asked_, {});
      const auto* first = std::get_if<ExchangeState>(&asked[0].value());
      exchanges += first != nullptr ? 1 : 0;
      for (RingMember& member : members_) {
        if (first == nullptr) {
          member.on(outcome_of(asked[0].value()), now_);
        } else {
          member.on(
              StatesExchanged{view_.number, {first->state, std::get<ExchangeState>(asked[1].value()).state}},
              now_);
        }
      }
    }
  }

  bool collect(std::size_t rank) {
    members_.at(rank).advance(now_);
    for (const Action& action : std::exchange(actions_.at(rank), {})) {
      if (const auto* train = std::get_if<Train>(&action)) {
        started.at(rank) = *train;
      } else if (const auto* restore = std::get_if<Restore>(&action)) {
        members_.at(rank).on(Restored{restore->base_version});
        return collect(rank);
      } else if (!std::holds_alternative<FormRing>(action) && !std::holds_alternative<Retain>(action)) {
        asked_.at(rank) = action;
      }
    }
    return asked_.at(rank).has_value();
  }

  View view_{{1}, {2}, {1}, {{{"eu", 0}}, {{"eu", 1}}}};
  Time now_{std::chrono::hours(1)};
  std::array<Actions, 2> actions_;
  std::array<RingMember, 2> members_;
  std::array<std::optional<Action>, 2> asked_;
};

}  // namespace

TEST_CASE("a round takes three state exchanges, whenever it is released") {
  Pair pair(job::Sync::weights);
  pair.offer(1, true);
  pair.finish_training({5, 6});
  pair.exchanges = 0;
  if (GENERATE(false, true)) {
    pair.offer(2, false);
    CHECK(pair.started[1].base_version.round.value == 1);
  }
  pair.offer(2, true);
  CHECK(pair.started[1].base_version.round.value == 2);
  CHECK(pair.started[1].state.stamp.hash == 6);
  pair.finish_training({7, 8});
  CHECK(pair.exchanges == 3);
}

TEST_CASE("members that step together do not start a round with different states") {
  Pair pair(job::Sync::gradients);
  pair.offer(1, true);
  pair.finish_training({5, 6});
  pair.offer(2, true);
  CHECK(pair.started[1].base_version.round.value == 2);
  CHECK(pair.started[1].state.stamp.hash == 5);
}

TEST_CASE("a ring that trains exchanges states four times a second at first, and later once") {
  Pair pair(job::Sync::weights);
  for (const std::uint64_t round : {1, 2}) {
    pair.offer(round, true);
    CHECK(pair.wait(seconds(1)) == 4);
    pair.wait(seconds(5));
    CHECK(pair.wait(seconds(10)) == 10);
    pair.finish_training({});
  }
}

TEST_CASE("a ring whose members may look rows up at the aggregator never falls quiet") {
  Pair pair(job::Sync::weights, {{.name = "users", .kind = "table", .table = {{.on_aggregator = true}}}});
  pair.offer(1, true);
  pair.wait(seconds(10));
  CHECK(pair.wait(seconds(5)) == 20);
}

TEST_CASE("a ring that has long been quiet polls often again when it has something to wait for") {
  Pair pair(job::Sync::weights);
  pair.offer(1, true);
  pair.wait(seconds(10));
  SECTION("the offer of a new view") { pair.change_view(); }
  SECTION("a cutoff") { pair.offer(1, true, seconds(60)); }
  SECTION("the last to finish") { pair.finish_training_of_committer(); }
  pair.wait(seconds(1));
  CHECK(pair.wait(seconds(5)) == 20);
}

TEST_CASE("a new view's state exchanges slow down only as the view grows old") {
  Pair pair(job::Sync::weights);
  pair.offer(1, true);
  pair.wait(seconds(10));
  pair.change_view();
  pair.offer(1, true);
  CHECK(pair.wait(seconds(1)) == 4);
}

}  // namespace fedring::roles::trainer
