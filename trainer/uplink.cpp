#include "trainer/uplink.hpp"

#include "channels/port.hpp"
#include "roles/wire.hpp"

namespace fedring::trainer {

using roles::trainer::Told;
using tensor::Buffer;

void Uplink::connect(channels::Link link) {
  link.on_failure([this, peer = link.peer()](const std::string& cause, bool garbage) {
    if (garbage) channels::log_dropped(peer, cause);
    shop_.feed(roles::trainer::UplinkLost{cause});
  });
  link_.emplace(std::move(link));
  listen();
}

void Uplink::hang_up() {
  link_.reset();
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
  link_.value().send_tensors(start.basis.round.value, {tensors.live, tensors.frozen.data}, start.bytes);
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
  download({part.basis(), part.from}, shop_.formats.weights.frozen.bytes(),
           [this, part](const Buffer& data) { shop_.frozen = {data, part.hash}; });
}

void Uplink::receive(const roles::Open& open) {
  download({open.basis, open.from}, shop_.formats.weights.live.bytes(),
           [this, open, began = channels::steady_time()](const Buffer& live) {
             shop_.feed(Told{open, tensor::Weights{live, shop_.frozen}, channels::steady_time() - began});
           });
}

void Uplink::download(const roles::Unfinished& start, std::uint64_t bytes, const Downloaded& downloaded) {
  if (start.bytes == 0) {
    download_.reset();  // Its buffer can then be the one that is taken.
    download_ = {start, shop_.pool.take(bytes)};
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
    listen();
    return downloaded(data);
  }
  link_.value().receive_chunk(progress.basis.round.value, progress.bytes, chunk,
                              [this, downloaded, size = chunk.size()] {
                                download_.value().progress.bytes += size;
                                continue_download(downloaded);
                              });
}

}  // namespace fedring::trainer
