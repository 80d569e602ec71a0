#include "trainer/uplink.hpp"

#include "channels/port.hpp"
#include "roles/wire.hpp"

namespace fedring::trainer {

using roles::trainer::Told;
using tensor::Buffer;

Uplink::Uplink(channels::Link link, tensor::Pool& pool, std::uint64_t model_bytes, Feed feed)
    : link_(std::move(link)), pool_(pool), model_bytes_(model_bytes), feed_(std::move(feed)) {
  link_.on_failure([this](const std::string& cause, bool garbage) {
    if (garbage) channels::log_dropped(link_.peer(), cause);
    deliver(roles::trainer::UplinkLost{cause});
  });
  listen();
}

void Uplink::tell(const roles::trainer::Tell& tell) {
  link_.send_message(roles::encode(tell.message));
  if (!tell.tensors.has_value()) return;
  const auto* commit = std::get_if<roles::Commit>(&tell.message);
  link_.send_tensors(commit != nullptr ? commit->basis.round.value : 0, std::any_cast<Buffer>(tell.tensors));
}

void Uplink::listen() {
  link_.receive_message([this](const channels::Frame&, const Buffer& text) {
    const auto message = roles::decode<roles::Downstream>(text.text());
    if (const auto* open = std::get_if<roles::Open>(&message); open != nullptr && open->with_model) {
      return download(*open, pool_.take(model_bytes_), 0);
    }
    listen();
    deliver(Told{message});
  });
}

void Uplink::download(const roles::Open& open, const Buffer& model, std::uint64_t offset) {
  if (offset >= model.size()) {
    listen();
    return deliver(Told{open, model});
  }
  link_.receive_chunk(open.basis.round.value, offset, model.slice(offset, channels::chunk_bytes),
                      [this, open, model, offset] { download(open, model, offset + channels::chunk_bytes); });
}

void Uplink::deliver(const roles::trainer::Input& input) const {
  const Feed feed = feed_;  // The call may destroy `feed_`.
  feed(input);
}

}  // namespace fedring::trainer
