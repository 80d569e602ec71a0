#include "aggregator/shard/shard.hpp"

#include <cassert>
#include <utility>

#include "roles/protocol/wire.hpp"

namespace fedring::aggregator {
namespace {

using namespace roles::aggregator;
using update::Slice;

constexpr std::uint64_t most_row_bytes = std::uint64_t{8} << 30U;
constexpr std::size_t most_queries = 16;

}  // namespace

Shard::Shard(channels::Loop& loop, const ShardId& shard_id, const Options& options, Handlers handlers)
    : loop_(loop),
      job_(shard_id.tier.job()),
      handlers_(std::move(handlers)),
      store_(loop, shard_id,
             {[this](roles::ShardReport message) { report(std::move(message)); },
              [this](const Store::Model& model, std::span<const Slice* const> slices) {
                for (const LinkId id : dispatcher_.receivers_of(model.candidate))
                  send(links_.at(id), model, slices, 0);
              }}),
      acceptor_(loop, shard_id, options, [this](channels::Link link, const roles::Upstream& first) {
        greet(std::move(link), first);
      }) {
  assert(static_cast<bool>(handlers_.coordinator) != static_cast<bool>(handlers_.report));
}

void Shard::obey(const roles::Order& order) {
  if (std::holds_alternative<roles::BeginRound>(order)) sent_in_round_.reset();
  if (const auto* aggregate = std::get_if<roles::Aggregate>(&order);
      aggregate != nullptr && aggregate->sends_ahead)
    sent_in_round_ = sent_in_round_.value_or(counts_.sent);
  store_.obey(order);
  perform(dispatcher_.obey(order));
}

void Shard::perform(const Tell& tell) { say(tell.link, roles::encode(tell.message)); }

// Shard 0 obeys in a later pass of the loop, so that the coordinator's own messages are not queued behind the
// shard's slices.
void Shard::perform(const Command& command) {
  if (command.link) return say(command.link, roles::encode(command.order));
  loop_.post([this, order = command.order] { obey(order); });
}

void Shard::say(LinkId id, std::string_view message) {
  if (const auto found = links_.find(id); found != links_.end()) found->second.link.say(message);
}

void Shard::hang_up(LinkId id) {
  links_.erase(id);
  dispatcher_.lose(id);
}

void Shard::lose(LinkId id) {
  hang_up(id);
  if (handlers_.coordinator) handlers_.coordinator(LinkLost{id});
}

void Shard::greet(channels::Link link, const roles::Upstream& first) {
  const auto* hello = std::get_if<roles::Hello>(&first);
  const LinkId id = last_id_ = last_id_.next();
  if (hello == nullptr) {
    adopt(id, std::move(link));
    return handlers_.coordinator(Received{id, first});
  }

  link.count_into(counts_);
  if (job_.steps) link.keep_backlog_short();
  roles::Hello& committer = adopt(id, std::move(link)).committer.emplace(*hello);
  say(id, roles::encode(roles::Downstream(store_.greet(committer))));
  if (handlers_.coordinator) handlers_.coordinator(Received{id, committer});
  if (links_.contains(id)) perform(dispatcher_.greet(id, *hello));
}

Shard::Connection& Shard::adopt(LinkId id, channels::Link link) {
  channels::SliceLink::Handlers handlers{
      .message = [this, id](std::string_view text, const auto& rows) { hear(id, text, rows); },
      .slice =
          [this, id](std::uint64_t serial, const Slice& slice, bool is_encoded) {
            const std::optional<roles::Hello>& sender = links_.at(id).committer;
            if (!sender) throw ProtocolError("a shard sent a slice");
            return store_.land({sender->id, sender->incarnation, {serial}}, slice, is_encoded);
          },
      .failed =
          [this, id, peer = link.peer().name](const std::string& cause, bool is_malformed) {
            if (is_malformed) channels::log_dropped(peer, cause);
            lose(id);
          },
      .room_for_rows =
          [this, id](std::size_t bytes) {
            if (!store_.has_tables() || !allowance_on(id).has_room_for(bytes))
              throw ProtocolError("it sends more rows than there is room for");
            return allowance_on(id).charge(tensor::Buffer::unpooled(bytes));
          }};
  link.send_heartbeats(loop_, job_.failure_timeout);
  link.expect_heartbeats(loop_, job_.failure_timeout);
  return links_.try_emplace(id, std::move(link), store_.slicing(), std::move(handlers)).first->second;
}

const tensor::Allowance& Shard::allowance_on(LinkId id) {
  const std::optional<roles::Hello>& sender = links_.at(id).committer;
  if (!sender) throw ProtocolError("a shard sent rows");
  const std::uint64_t limit = std::min(most_row_bytes, tensor::machine_memory() / 2);
  return row_allowances_.try_emplace(sender->id.realm, limit).first->second;
}

void Shard::hear(LinkId id, std::string_view text, const Tables::Attachment& rows) {
  Connection& connection = links_.at(id);
  if (!connection.committer)
    return handlers_.coordinator(Reported{id, roles::decode<roles::ShardReport>(text)});
  auto message = roles::decode<roles::Upstream>(text);
  if (auto* priorities = std::get_if<roles::Priorities>(&message)) {
    if (priorities->of_tensors.size() != store_.live_tensors())
      throw ProtocolError("its priorities are for other tensors");
    connection.priorities = std::move(priorities->of_tensors);
    return;
  }
  if (const auto* base = std::get_if<roles::DeltaBase>(&message)) return dispatcher_.hear(id, *base);
  if (const auto* query = std::get_if<roles::Query>(&message)) return answer(id, *query, rows);
  if (const auto* update = std::get_if<roles::RowUpdate>(&message))
    return store_.attach({connection.committer->id, connection.committer->incarnation, update->serial}, rows);
  if (handlers_.coordinator && std::holds_alternative<roles::secure::Reply>(message))
    return handlers_.coordinator(Received{id, std::move(message)});
  const std::optional<roles::AnnouncedUpload> announced = roles::upload_announced_by(message);
  if (!announced) throw ProtocolError("it said hello twice");
  if (const auto* weights = std::get_if<roles::InitialWeights>(&message)) dispatcher_.hear(id, *weights);
  store_.expect(*connection.committer, *announced);
  if (handlers_.coordinator && roles::shard::concerns_coordinator(message))
    handlers_.coordinator(Received{id, std::move(message)});
}

void Shard::answer(LinkId id, const roles::Query& query, const Tables::Attachment& keys) {
  if (++links_.at(id).queries > most_queries) throw ProtocolError("it asks faster than it reads the answers");
  store_.answer(query, keys, allowance_on(id), [this, id](const std::optional<Tables::Reply>& reply) {
    const auto found = links_.find(id);
    if (found == links_.end()) return;
    channels::SliceLink& link = found->second.link;
    const auto sent = [&queries = found->second.queries] { --queries; };
    if (reply) return link.say(roles::encode(roles::Downstream(reply->answer)), reply->rows, sent);
    channels::log_dropped(link.link().peer().name,
                          "its query is malformed, or its realm leaves too many rows unread");
    lose(id);
  });
}

void Shard::perform(const roles::shard::Dispatcher::Actions& actions) {
  for (const auto& action : actions) {
    if (const auto* order = std::get_if<roles::shard::SendModel>(&action)) {
      serve(*order);
    } else if (const auto* withdraw = std::get_if<roles::shard::Withdraw>(&action)) {
      links_.at(withdraw->link).link.withdraw(withdraw->candidate.value);
    } else {
      hang_up(std::get<HangUp>(action).link);
    }
  }
}

void Shard::serve(const roles::shard::SendModel& order) {
  Connection& connection = links_.at(order.link);
  roles::ModelPart part = order.part;
  channels::SliceLink& link = connection.link;
  const Store::Model& model = store_.model(part.candidate);
  const update::EncodedDelta& delta = model.shard_state.encoded_delta;
  if (order.kept == delta.base)
    std::tie(part.delta_base, part.fragment) = std::pair(delta.base, delta.fragment);
  link.say(roles::encode(roles::Downstream(part)));
  if (!order.with_slices) return;
  if (order.superseded) link.withdraw(order.superseded.value);
  connection.has_base = part.delta_base != 0;
  connection.key = order.key;

  if (order.frozen_skipped) {
    const std::span frozen = store_.slicing().frozen();
    update::read_in_turn(
        store_.frozen(), frozen.subspan(std::min(*order.frozen_skipped, frozen.size())),
        connection.alive.wrap([&link](const Slice& slice, const tensor::Buffer& data, const auto& leaving) {
          link.send(0, slice, data, {.leaving = leaving});
        }));
  }
  send(connection, model, model.ready, order.skipped);
}

void Shard::send(Connection& connection, const Store::Model& model, std::span<const Slice* const> slices,
                 std::uint64_t skipped) const {
  const update::EncodedDelta& delta = model.shard_state.encoded_delta;
  for (const Slice* slice : slices) {
    if (slice->index < skipped || (connection.has_base && slice->fragment != delta.fragment)) continue;
    const bool is_encoded =
        connection.has_base && !delta.encoded.empty() && slice->codec != update::Codec::raw;
    connection.link.send(model.candidate.value, *slice,
                         is_encoded
                             ? model.shard_state.encoded_delta.encoded.slice(
                                   slice->local_download_offset, encoded_bytes_of(slice->as_download()))
                             : model.shard_state.live.slice(slice->local, slice->bytes),
                         {.priority = connection.priorities.empty() ? 0 : connection.priorities[slice->entry],
                          .is_encoded = is_encoded,
                          .key = connection.key});
  }
}

void Shard::report(roles::ShardReport report) {
  const auto add_traffic = [this]<class Kind>(Kind& alternative) {
    if constexpr (std::derived_from<Kind, roles::events::Traffic>) {
      const std::uint64_t sent = sent_in_round_ ? std::exchange(*sent_in_round_, 0) : counts_.sent;
      counts_.sent -= sent;
      static_cast<roles::events::Traffic&>(alternative) = {std::exchange(counts_.received, 0), sent};
    }
  };
  std::visit(add_traffic, report);
  if (!handlers_.coordinator) return handlers_.report(report);
  loop_.post([this, report] { handlers_.coordinator(Reported{{}, report}); });
}

}  // namespace fedring::aggregator
