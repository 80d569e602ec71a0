#include "roles/trainer/uplink_state.hpp"

#include "diagnostics/error.hpp"
#include "tests/support/catch.hpp"

namespace fedring::roles::trainer {

TEST_CASE("the coordinator is dialled once all other shards have replied") {
  UplinkState state;
  state.dial(3);
  CHECK(state.first_shards() == std::vector<std::size_t>{1, 2});
  CHECK_THROWS_AS(state.hear(1, ModelPart{}, {}), ProtocolError);
  CHECK(state.hear(2, HelloReply{}, {}) == UplinkState::Effect::none);
  CHECK(state.hear(1, HelloReply{}, {}) == UplinkState::Effect::dial_coordinator);
  CHECK_THROWS_AS(state.hear(1, Open{}, {}), ProtocolError);
}

TEST_CASE("an Open and the messages after it wait for the round's model") {
  UplinkState state;
  state.dial(1);
  const BaseVersion first{{1}, 55};
  const auto next = [&](bool is_downloaded) {
    return state.next_delivery([is_downloaded](const ModelPart&) { return is_downloaded; });
  };
  state.hear(0, HelloReply{}, {});
  state.hear(0, Open{first}, {});
  state.hear(0, Release{first.round}, {});
  CHECK_FALSE(next(true).has_value());
  CHECK(state.hear(0, ModelPart{{101}, first}, {}) == UplinkState::Effect::begin_download);
  CHECK_FALSE(next(false).has_value());
  CHECK(next(true).value().kind == UplinkState::Delivery::Kind::open_with_model);
  CHECK(std::holds_alternative<Release>(next(false).value().message));
  CHECK_FALSE(next(true).has_value());
}

}  // namespace fedring::roles::trainer
