// One shard of an aggregator: a Store with its part of the model, and the connections over which committers
// upload to that store and download from it.
//
// This class only moves messages and slices. The Dispatcher decides which model goes out on which connection.
// On shard 0, the coordinator talks to committers over the same connections, and the other shards dial the
// same port.
#pragma once

#include <functional>
#include <map>

#include "aggregator/shard/acceptor.hpp"
#include "aggregator/shard/store.hpp"
#include "roles/shard/dispatcher.hpp"

namespace fedring::aggregator {

class Shard {
 public:
  using LinkId = roles::aggregator::LinkId;

  /// Exactly one of the two is set.
  struct Handlers {
    /// For shard 0. It is given the shard's reports, and what the coordinator must know of the connections.
    std::function<void(const roles::aggregator::Input&)> coordinator;
    /// For any other shard. It must not call back into the shard.
    std::function<void(const roles::ShardReport&)> report;
  };

  Shard(channels::Loop& loop, const ShardId& shard_id, const Options& options, Handlers handlers);
  Shard(Shard&&) = delete;

  [[nodiscard]] job::Address address() const { return acceptor_.address(); }
  uplink::FrozenStore& frozen() { return store_.frozen(); }

  /// Throws ProtocolError if the order comes out of sequence.
  void obey(const roles::Order& order);
  // On shard 0, these perform the coordinator's actions.
  void perform(const roles::aggregator::Tell& tell);
  void perform(const roles::aggregator::Command& command);
  void perform(const roles::aggregator::HangUp& action) { hang_up(action.link); }

 private:
  struct Connection {
    Connection(channels::Link accepted, const update::Slicing& slicing,
               channels::SliceLink::Handlers handlers)
        : link(std::move(accepted), slicing, std::move(handlers)) {}

    channels::SliceLink link;
    std::optional<roles::Hello> committer;  // Empty if the peer is another shard.
    std::vector<std::uint64_t> priorities;
    bool has_base = false;  // Whether the model that is on its way goes as a change to one that is there.
    std::optional<trust::CipherKey> key;  // That model's, if it goes encrypted.
    std::size_t queries = 0;              // Queries whose answers have not been sent yet.
    channels::CancellationGuard alive;
  };

  void say(LinkId id, std::string_view message);
  void hang_up(LinkId id);
  void greet(channels::Link link, const roles::Upstream& first);
  Connection& adopt(LinkId id, channels::Link link);
  const tensor::Allowance& allowance_on(LinkId id);
  void hear(LinkId id, std::string_view text, const Tables::Attachment& rows);
  void answer(LinkId id, const roles::Query& query, const Tables::Attachment& keys);
  void lose(LinkId id);
  void perform(const roles::shard::Dispatcher::Actions& actions);
  void serve(const roles::shard::SendModel& order);
  void send(Connection& connection, const Store::Model& model, std::span<const update::Slice* const> slices,
            std::uint64_t skipped) const;
  void report(roles::ShardReport report);

  channels::Loop& loop_;
  const job::Job& job_;
  Handlers handlers_;
  Store store_;
  roles::shard::Dispatcher dispatcher_{job_, trust::make_cipher_key};
  channels::ByteCounts counts_;
  // What is sent ahead is the next round's traffic. While that goes on, this is what the open round has sent
  // and not reported.
  std::optional<std::uint64_t> sent_in_round_;
  std::map<std::string, tensor::Allowance> row_allowances_;  // By realm, for rows in both directions.
  LinkId last_id_;
  Acceptor acceptor_;
  std::map<LinkId, Connection> links_;
};

}  // namespace fedring::aggregator
