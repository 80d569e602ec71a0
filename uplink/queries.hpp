// A committer's queries for embedding rows. A query is open until every shard has answered. Only the
// protocol's thread uses this class.
#pragma once

#include <map>

#include "channels/framing/slice_link.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::uplink {

/// What one shard is asked.
struct Question {
  roles::Query query;
  tensor::Buffer keys;
};

struct Reply {
  job::Partitions partitions;
  channels::SliceLink::Attachment rows;
};

class Queries {
 public:
  /// Is given a reply from each shard, or none if there is no connection or the round is no longer open. It
  /// is never called from within a call of this class.
  using Done = std::function<void(const std::vector<Reply>&)>;

  explicit Queries(channels::Loop& loop) : loop_(loop) {}

  roles::QuerySerial open(std::size_t shards, Done done);
  /// Throws ProtocolError if no such answer is awaited from this shard.
  void hear(std::size_t shard, const roles::Answer& answer, const channels::SliceLink::Attachment& rows);
  void fail_all();

 private:
  struct Pending {
    std::vector<std::optional<Reply>> replies;
    Done done;
    bool current = true;
  };

  channels::Loop& loop_;
  roles::QuerySerial last_;
  std::map<roles::QuerySerial, Pending> pending_;
};

}  // namespace fedring::uplink
