#include "trainer/uplink.hpp"

#include "channels/port.hpp"
#include "roles/wire.hpp"

namespace fedring::trainer {

using roles::trainer::Told;
using tensor::Buffer;

void Uplink::connect(channels::Link link) {
  link.on_failure([this, peer = link.peer()](const std::string& cause, bool garbage) {
    if (garbage) channels::log_dropped(peer, cause);
    feed_(roles::trainer::UplinkLost{cause});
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
  if (auto* hello = std::get_if<roles::Hello>(&tell.message); hello != nullptr && download_) {
    hello->download = download_->progress;
  } else if (auto* commit = std::get_if<roles::Commit>(&tell.message)) {
    if (upload_ && upload_->basis == commit->basis) commit->from = upload_->bytes;
    start = {commit->basis, commit->from};
  } else if (auto* seed = std::get_if<roles::Seed>(&tell.message); seed != nullptr && upload_) {
    start.bytes = seed->from = upload_->bytes;
  }
  link_.value().send_message(roles::encode(tell.message));
  if (tell.tensors.has_value()) {
    link_.value().send_tensors(start.basis.round.value, std::any_cast<Buffer>(tell.tensors), start.bytes);
  }
}

void Uplink::listen() {
  link_.value().receive_message([this](const channels::Frame&, const Buffer& text) {
    const auto message = roles::decode<roles::Downstream>(text.text());
    if (const auto* request = std::get_if<roles::SeedRequest>(&message)) upload_ = {{}, request->from};
    if (const auto* open = std::get_if<roles::Open>(&message)) {
      upload_ = open->upload;
      if (open->with_model) return begin_download(*open);
    }
    listen();
    feed_(Told{message});
  });
}

void Uplink::begin_download(const roles::Open& open) {
  if (open.from == 0) {
    download_.reset();  // Its buffer can then be the one that is taken.
    download_ = {{open.basis}, pool_.take(model_bytes_)};
  } else if (!download_ || download_->progress.basis != open.basis ||
             download_->progress.bytes != open.from) {
    throw Garbled("it resumes a download that had not begun");
  }
  continue_download(open, channels::steady_time());
}

void Uplink::continue_download(const roles::Open& open, channels::Duration began) {
  const Download download = download_.value();
  const Buffer chunk = download.model.slice(download.progress.bytes, channels::chunk_bytes);
  if (chunk.empty()) {
    download_.reset();
    listen();
    return feed_(Told{open, download.model, channels::steady_time() - began});
  }
  link_.value().receive_chunk(open.basis.round.value, download.progress.bytes, chunk,
                              [this, open, began, size = chunk.size()] {
                                download_.value().progress.bytes += size;
                                continue_download(open, began);
                              });
}

}  // namespace fedring::trainer
