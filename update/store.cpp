#include "update/store.hpp"

namespace fedring::update {

void read_in_turn(Store& store, std::span<const Slice> slices, const TakeSlice& take) {
  if (slices.empty()) return;
  const tensor::Buffer values = tensor::Buffer::unpooled(slices.front().bytes);
  store.read(slices.front().offset, values, [&store, slices, take, values] {
    take(slices.front(), values, [&store, slices, take] { read_in_turn(store, slices.subspan(1), take); });
  });
}

}  // namespace fedring::update
