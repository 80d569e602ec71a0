#include "aggregator/uplinks.hpp"

#include <utility>

#include "roles/wire.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::aggregator {

using roles::aggregator::Received;
using tensor::Buffer;

struct Uplinks::Upload {
  Received received;
  roles::Hello sender;
  roles::Basis basis;  // None for a seed.
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;
  Staged staged;
  Buffer on_the_way_to_disk;
  std::shared_ptr<tensor::Hasher> seed_hasher;
};

Uplinks::Uplinks(channels::Loop& loop, const channels::Port::Options& options, tensor::Pool& pool,
                 const std::filesystem::path& staging_folder, Feed feed)
    : loop_(loop),
      pool_(pool),
      staging_(pool, staging_folder),
      feed_(std::move(feed)),
      port_(loop, options, [this](channels::Link link, const channels::Frame&, std::string_view message) {
        greet(std::move(link), message);
      }) {}

void Uplinks::greet(channels::Link link, std::string_view message) {
  const auto hello = roles::decode<roles::Upstream>(message);
  if (!std::holds_alternative<roles::Hello>(hello)) throw Garbled("it did not begin with a hello");
  const LinkId id = last_id_ = last_id_.next();
  link.on_failure([this, id, peer = link.peer()](const std::string& cause, bool garbage) {
    if (garbage) channels::log_dropped(peer, cause);
    links_.erase(id);
    feed_(roles::aggregator::LinkLost{id});
  });
  link.count_into(counts_);
  links_.emplace(id, Connection{std::move(link), std::get<roles::Hello>(hello)});
  listen(id);
  const auto upload = unfinished_of(std::get<roles::Hello>(hello), open_);
  feed_(Received{
      .link = id, .message = hello, .uploaded = upload ? std::optional(upload->offset) : std::nullopt});
}

void Uplinks::listen(LinkId id) {
  links_.at(id).link.receive_message([this, id](const channels::Frame&, const Buffer& message) {
    begin_upload(id, roles::decode<roles::Upstream>(message.text()));
  });
}

std::shared_ptr<Uplinks::Upload> Uplinks::unfinished_of(const roles::Hello& sender,
                                                        const roles::Basis& basis) const {
  const auto found = unfinished_.find(sender.id);
  if (found == unfinished_.end()) return nullptr;
  return found->second->sender.incarnation == sender.incarnation && found->second->basis == basis
             ? found->second
             : nullptr;
}

void Uplinks::begin_upload(LinkId id, roles::Upstream message) {
  auto* commit = std::get_if<roles::Commit>(&message);
  auto* seed = std::get_if<roles::Seed>(&message);
  if (commit == nullptr && seed == nullptr) throw Garbled("it said hello twice");
  const std::uint64_t from = std::exchange(commit != nullptr ? commit->from : seed->from, 0);
  const roles::Basis basis = commit != nullptr ? commit->basis : roles::Basis{};
  const roles::Hello& sender = links_.at(id).hello;
  const std::shared_ptr<Upload> begun = from > 0 ? unfinished_of(sender, basis) : nullptr;
  unfinished_.erase(sender.id);

  auto upload = std::make_shared<Upload>(Upload{{id, message}, sender, basis});
  if (from > 0) {
    if (!begun || begun->offset != from || roles::encode(begun->received.message) != roles::encode(message)) {
      throw Garbled("it resumes an upload that it had not begun");
    }
    *upload = *begun;
    upload->received.link = id;
    upload->on_the_way_to_disk = {};  // The old link's last chunk may still be in it.
  } else if (commit != nullptr) {
    upload->bytes = commit->summary.shares.empty() ? 0 : model_bytes_;
    upload->staged = staging_.make_room(upload->bytes);
  } else {
    upload->bytes = model_bytes_;
    upload->staged.memory = pool_.take(upload->bytes);
    upload->seed_hasher = std::make_shared<tensor::Hasher>();
  }
  unfinished_[sender.id] = upload;
  continue_upload(upload);
}

void Uplinks::continue_upload(const std::shared_ptr<Upload>& upload) {
  Received& received = upload->received;
  const auto link = links_.find(received.link);
  if (link == links_.end()) return;
  const Staged& staged = upload->staged;
  if (upload->offset == upload->bytes) {
    received.tensors = upload->seed_hasher ? roles::Payload(staged.memory) : roles::Payload(staged);
    if (upload->seed_hasher) received.hash = upload->seed_hasher->value();
    unfinished_.erase(upload->sender.id);
    listen(received.link);
    return feed_(received);
  }

  if (staged.file && upload->on_the_way_to_disk.empty())
    upload->on_the_way_to_disk = Buffer::unpooled(channels::chunk_bytes);
  const std::uint64_t offset = upload->offset;
  const Buffer chunk = staged.file ? upload->on_the_way_to_disk.slice(0, upload->bytes - offset)
                                   : staged.memory.slice(offset, channels::chunk_bytes);
  link->second.link.receive_chunk(upload->basis.round.value, offset, chunk, [this, upload, offset, chunk] {
    upload->received.finite = upload->received.finite && tensor::all_finite(chunk.floats());
    if (upload->seed_hasher) upload->seed_hasher->add(chunk.bytes());
    upload->offset += chunk.size();
    if (!upload->staged.file) return continue_upload(upload);
    loop_.offload([file = upload->staged.file, offset, chunk] { file->write(offset, chunk.bytes()); },
                  [this, upload] { continue_upload(upload); });
  });
}

void Uplinks::tell(const roles::aggregator::Tell& tell) {
  const auto connection = links_.find(tell.link);
  if (connection == links_.end()) return;
  auto& [link, hello] = connection->second;
  if (std::holds_alternative<roles::SeedRequest>(tell.message)) {
    const auto upload = unfinished_of(hello, {});
    return link.send_message(
        roles::encode(roles::Downstream(roles::SeedRequest{upload ? upload->offset : 0})));
  }
  if (!std::holds_alternative<roles::Open>(tell.message))
    return link.send_message(roles::encode(tell.message));

  auto open = std::get<roles::Open>(tell.message);
  if (std::exchange(open_, open.basis) != open.basis) unfinished_.clear();
  if (const auto upload = unfinished_of(hello, open.basis)) open.upload = {open.basis, upload->offset};
  if (const auto download = std::exchange(hello.download, std::nullopt);
      download && download->basis == open.basis) {
    open.from = download->bytes;
  }
  link.send_message(roles::encode(roles::Downstream(open)));
  if (open.with_model)
    link.send_tensors(open.basis.round.value, std::any_cast<Buffer>(tell.model), open.from);
}

roles::events::Traffic Uplinks::take_traffic() {
  const channels::ByteCounts counts = std::exchange(counts_, {});
  return {counts.received, counts.sent};
}

}  // namespace fedring::aggregator
