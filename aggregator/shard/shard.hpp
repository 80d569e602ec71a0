// One shard: a store, and the connections that committers fill it and read it over. On shard 0 the lead
// shares those connections, and takes the other shards' on the same port.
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

  struct Handlers {
    /// For shard 0: its reports, and what the lead is to know of the connections.
    std::function<void(const roles::aggregator::Input&)> coordinator;
    /// For any other. It must not call back into the shard.
    std::function<void(const roles::ShardReport&)> report;
  };

  Shard(channels::Loop& loop, const ShardId& shard_id, const Options& options, Handlers handlers);
  Shard(Shard&&) = delete;

  [[nodiscard]] job::Address address() const { return acceptor_.address(); }

  /// Throws ProtocolError if the order is out of turn.
  void obey(const roles::Order& order);
  // The lead's actions, for shard 0.
  void perform(const roles::aggregator::Tell& tell);
  void perform(const roles::aggregator::Command& command);
  void perform(const roles::aggregator::HangUp& action) { hang_up(action.link); }

 private:
  struct Connection {
    Connection(channels::Link accepted, const tensor::Slicing& slicing,
               channels::SliceLink::Handlers handlers)
        : link(std::move(accepted), slicing, std::move(handlers)) {}

    channels::SliceLink link;
    std::optional<roles::Hello> committer;  // Or else it is a shard.
    std::vector<std::uint64_t> priorities;
    bool is_encoded = false;  // Whether the model that is on its way goes as an encoded delta.
    std::size_t queries = 0;  // Whose answers have not gone yet.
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
  void send(Connection& connection, const Store::Model& model, std::span<const tensor::Slice* const> slices,
            std::uint64_t skipped) const;
  void report(roles::ShardReport report);

  channels::Loop& loop_;
  const job::Job& job_;
  Handlers handlers_;
  Store store_;
  roles::shard::Dispatcher dispatcher_{job_};
  channels::ByteCounts counts_;
  std::map<std::string, tensor::Allowance> row_allowances_;  // By realm, for all that it sends or is sent.
  LinkId last_id_;
  Acceptor acceptor_;
  std::map<LinkId, Connection> links_;
};

}  // namespace fedring::aggregator
