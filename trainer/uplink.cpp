#include "trainer/uplink.hpp"

#include "channels/port.hpp"
#include "roles/wire.hpp"

namespace fedring::trainer {

using roles::trainer::Told;
using tensor::Buffer;

void Uplink::connect(channels::Link link) {
  link.on_failure([this, peer = link.peer()](const std::string& cause, bool garbage) {
    link_alive_.reset();
    if (garbage) channels::log_dropped(peer, cause);
    shop_.feed(roles::trainer::UplinkLost{cause});
  });
  link_.emplace(std::move(link));
  link_alive_ = std::make_shared<bool>();
  listen();
}

void Uplink::hang_up() {
  link_.reset();
  link_alive_.reset();
  download_.reset();
}

void Uplink::tell(roles::trainer::Tell tell) {
  roles::Unfinished start;
  tensor::Weights tensors;
  if (auto* hello = std::get_if<roles::Hello>(&tell.message)) {
    hello->frozen = shop_.frozen.hash;
    if (download_) hello->download = download_->progress;
  } else if (auto* commit = std::get_if<roles::Commit>(&tell.message)) {
    if (upload_ && upload_->basis == commit->basis) commit->from = upload_->bytes;
    start = {commit->basis, commit->from};
    if (tell.tensors.has_value()) tensors.live = std::any_cast<Buffer>(tell.tensors);
  } else {
    start.bytes = std::get<roles::Seed>(tell.message).from = upload_ ? upload_->bytes : 0;
    tensors = std::any_cast<tensor::Weights>(tell.tensors);
  }
  link_.value().send_message(roles::encode(tell.message));
  upload(start.basis.round.value, tensors, start.bytes);
}

channels::Callback Uplink::on_this_link(channels::Callback callback) const {
  return [alive = std::weak_ptr(link_alive_), callback = std::move(callback)] {
    if (!alive.expired()) callback();
  };
}

// From a GPU, each piece is sent while the next is copied to the host.
void Uplink::upload(std::uint64_t round, const tensor::Weights& tensors, std::uint64_t from) {
  constexpr std::size_t piece = 4 * channels::chunk_bytes;
  const Buffer& live = tensors.live;
  const tensor::Frozen& frozen = tensors.frozen;
  if (!live.on_device() || from >= live.size())
    return link_.value().send_tensors(round, {live, frozen.data}, from);
  const Buffer host = shop_.device->staging().take(live.size());
  for (std::uint64_t offset = from; offset < live.size(); offset += piece) {
    const auto copy = [engine = shop_.engine, out = host.slice(offset, piece),
                       in = live.slice(offset, piece)] {
      engine->copy(out, in);
      engine->settle();
    };
    const Buffer rest = offset + piece < live.size() ? Buffer{} : frozen.data;
    shop_.loop.offload(copy, on_this_link([this, round, host, rest, offset] {
                         link_.value().send_tensors(round, {host.slice(0, offset + piece), rest}, offset);
                       }));
  }
}

void Uplink::listen() {
  link_.value().receive_message([this](const channels::Frame&, const Buffer& text) {
    const auto message = roles::decode<roles::Downstream>(text.text());
    if (const auto* part = std::get_if<roles::FrozenPart>(&message)) return receive(*part);
    if (const auto* request = std::get_if<roles::SeedRequest>(&message)) upload_ = {{}, request->from};
    if (const auto* open = std::get_if<roles::Open>(&message)) {
      upload_ = open->upload;
      if (open->with_model) return receive(*open);
    }
    listen();
    shop_.feed(Told{message});
  });
}

void Uplink::receive(const roles::FrozenPart& part) {
  download({part.basis(), part.from}, shop_.host_memory, shop_.formats.weights.frozen.bytes(),
           [this, part](const Buffer& data) {
             shop_.frozen = {data, part.hash};
             listen();
           });
}

void Uplink::receive(const roles::Open& open) {
  const auto hand_over = [this, open, began = channels::steady_time()](const Buffer& live) {
    listen();
    shop_.feed(Told{open, tensor::Weights{live, shop_.frozen}, channels::steady_time() - began});
  };
  tensor::Device& device = *shop_.device;
  download({open.basis, open.from}, device.staging(), shop_.formats.weights.live.bytes(),
           [this, &device, hand_over](const Buffer& host) {
             if (&device.staging() == &device.memory()) return hand_over(host);
             const Buffer live = device.memory().take(host.size());
             const auto copy = [engine = shop_.engine, live, host] {
               engine->copy(live, host);
               engine->settle();
             };
             shop_.loop.offload(copy, on_this_link([hand_over, live] { hand_over(live); }));
           });
}

void Uplink::download(const roles::Unfinished& start, tensor::Pool& pool, std::uint64_t bytes,
                      const Downloaded& downloaded) {
  if (start.bytes == 0) {
    download_.reset();  // Its buffer can then be the one that is taken.
    download_ = {start, pool.take(bytes)};
  } else if (!download_ || download_->progress.basis != start.basis ||
             download_->progress.bytes != start.bytes) {
    throw Garbled("it resumes a download that had not begun");
  }
  continue_download(downloaded);
}

void Uplink::continue_download(const Downloaded& downloaded) {
  const auto [progress, data] = download_.value();
  const Buffer chunk = data.slice(progress.bytes, channels::chunk_bytes);
  if (chunk.empty()) {
    download_.reset();
    return downloaded(data);
  }
  link_.value().receive_chunk(progress.basis.round.value, progress.bytes, chunk,
                              [this, downloaded, size = chunk.size()] {
                                download_.value().progress.bytes += size;
                                continue_download(downloaded);
                              });
}

}  // namespace fedring::trainer
