#include "aggregator/uplinks.hpp"

#include <array>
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
  Buffer frozen;                                                // A seed's, which follows the live part.
  std::shared_ptr<std::array<tensor::Hasher, 2>> seed_hashers;  // For those two.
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
    upload->bytes = commit->summary.shares.empty() ? 0 : layout_.live.bytes();
    upload->staged = staging_.make_room(upload->bytes);
  } else {
    upload->bytes = layout_.live.bytes() + layout_.frozen.bytes();
    upload->staged.memory = pool_.take(layout_.live.bytes());
    upload->frozen = pool_.take(layout_.frozen.bytes());
    upload->seed_hashers = std::make_shared<std::array<tensor::Hasher, 2>>();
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
    received.tensors = staged;
    if (upload->seed_hashers) {
      const auto& [live, frozen] = *upload->seed_hashers;
      received.tensors =
          tensor::Weights{staged.memory, {upload->frozen, upload->frozen.empty() ? 0 : frozen.value()}};
      received.hash = live.value();
    }
    unfinished_.erase(upload->sender.id);
    listen(received.link);
    return feed_(received);
  }

  if (staged.file && upload->on_the_way_to_disk.empty())
    upload->on_the_way_to_disk = Buffer::unpooled(channels::chunk_bytes);
  const std::uint64_t offset = upload->offset;
  const std::uint64_t live_bytes = layout_.live.bytes();
  const Buffer chunk = staged.file ? upload->on_the_way_to_disk.slice(0, upload->bytes - offset)
                       : offset < live_bytes
                           ? staged.memory.slice(offset, channels::chunk_bytes)
                           : upload->frozen.slice(offset - live_bytes, channels::chunk_bytes);
  link->second.link.receive_chunk(upload->basis.round.value, offset, chunk, [this, upload, offset, chunk] {
    inspect(*upload, chunk);
    upload->offset += chunk.size();
    if (!upload->staged.file) return continue_upload(upload);
    loop_.offload([file = upload->staged.file, offset, chunk] { file->write(offset, chunk.bytes()); },
                  [this, upload] { continue_upload(upload); });
  });
}

// Only parameters must be finite. A buffer may be a mask, and the fold lets no new NaN or Inf into one.
void Uplinks::inspect(Upload& upload, const Buffer& chunk) const {
  if (upload.seed_hashers)
    upload.seed_hashers->at(upload.offset < layout_.live.bytes() ? 0 : 1).add(chunk.bytes());
  for (const tensor::Section& section : layout_.live.sections()) {
    const std::uint64_t begin = std::max(section.offset, upload.offset);
    const std::uint64_t end = std::min(section.offset + section.bytes, upload.offset + chunk.size());
    if (begin >= end || section.kind != Kind::parameter) continue;
    if (!tensor::all_finite(section.dtype, chunk.bytes().subspan(begin - upload.offset, end - begin)))
      upload.received.finite = false;
  }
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
  if (const auto* open = std::get_if<roles::Open>(&tell.message))
    return open_round(connection->second, *open, tell.model);
  link.send_message(roles::encode(tell.message));
}

void Uplinks::open_round(Connection& connection, roles::Open open, const roles::Payload& model) {
  auto& [link, hello] = connection;
  if (std::exchange(open_, open.basis) != open.basis) unfinished_.clear();
  if (const auto upload = unfinished_of(hello, open.basis)) open.upload = {open.basis, upload->offset};
  const auto downloaded = [download =
                               std::exchange(hello.download, std::nullopt)](const roles::Basis& basis) {
    return download && download->basis == basis ? download->bytes : 0;
  };
  if (!open.with_model) return link.send_message(roles::encode(roles::Downstream(open)));

  const auto [live, frozen] = std::any_cast<tensor::Weights>(model);
  open.from = downloaded(open.basis);
  if (std::exchange(hello.frozen, frozen.hash) != frozen.hash) {
    roles::FrozenPart part{frozen.hash};
    part.from = downloaded(part.basis());
    open.from = 0;
    link.send_message(roles::encode(roles::Downstream(part)));
    link.send_tensors(0, {frozen.data}, part.from);
  }
  link.send_message(roles::encode(roles::Downstream(open)));
  link.send_tensors(open.basis.round.value, {live}, open.from);
}

roles::events::Traffic Uplinks::take_traffic() {
  const channels::ByteCounts counts = std::exchange(counts_, {});
  return {counts.received, counts.sent};
}

}  // namespace fedring::aggregator
