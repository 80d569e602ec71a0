#include "uplink/frozen_store.hpp"

namespace fedring::uplink {

void send_frozen(FrozenStore& store, std::span<const update::Slice> slices, const SendFrozen& send) {
  if (slices.empty()) return;
  const tensor::Buffer values = tensor::Buffer::unpooled(slices.front().bytes);
  store.read(slices.front().offset, values, [&store, slices, send, values] {
    send(slices.front(), values, [&store, slices, send] { send_frozen(store, slices.subspan(1), send); });
  });
}

}  // namespace fedring::uplink
