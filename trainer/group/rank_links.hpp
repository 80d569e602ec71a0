// The connections between rank 0 of a process group and each other rank. They last as long as the group,
// whatever happens to the views, and live on the protocol's thread.
//
// They have two uses. A connection that ends or falls silent shows that the group has lost a rank. And rank 0
// sends requests over them, to read and write the other ranks' shards. A rank answers requests in order.
#pragma once

#include <deque>

#include "channels/framing/port.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::trainer {

/// Names one buffer at each rank of a sharded site. Together those buffers are one copy of the model.
using CopyId = roles::Number<struct CopyKind>;

/// One rank's buffers. Offsets are in those buffers, and no piece is longer than a chunk. Calls throw
/// ProtocolError for a piece that is not there, and otherwise call back later.
class RankMemory {
 public:
  virtual ~RankMemory() = default;

  virtual void read(CopyId copy, std::uint64_t offset, const tensor::Buffer& out,
                    channels::Callback done) = 0;
  virtual void write(CopyId copy, std::uint64_t offset, const tensor::Buffer& in,
                     channels::Callback done) = 0;
  /// From one of the rank's buffers to the same place in another.
  virtual void copy(CopyId from, CopyId to, std::uint64_t offset, std::uint64_t bytes,
                    channels::Callback done) = 0;
  virtual void drop(CopyId copy) = 0;
};

class RankLinks {
 public:
  /// How a rank's greeting begins.
  static constexpr std::string_view greeting = "rank/";
  using Broke = std::function<void(const std::string& cause)>;

  /// `own` serves rank 0's requests. It is null unless the model is sharded. `options` and `own` must outlive
  /// this object.
  RankLinks(channels::Loop& loop, const channels::Port::Options& options, const roles::GroupIdentity& group,
            std::size_t rank, RankMemory* own, Broke broke);
  RankLinks(RankLinks&&) = delete;
  ~RankLinks();

  /// Dials rank 0 at `address`. Rank 0 itself begins to wait for the other ranks.
  void connect(const job::Address& address);
  /// Throws ProtocolError unless the caller is a rank that rank 0 waits for.
  void accept(channels::Link link, const channels::Frame& frame, std::string_view text);

  /// For rank 0: the buffers of any rank. Requests wait until that rank has connected.
  RankMemory& memory_of(std::size_t rank);

 private:
  class Remote;

  void watch(channels::Link& link, std::size_t peer);
  void serve_next();
  void serve(const channels::Frame& request, const tensor::Buffer& payload);

  channels::Loop& loop_;
  const channels::Port::Options& options_;
  roles::GroupIdentity group_;
  std::size_t rank_;
  RankMemory* own_;
  Broke broke_;
  std::vector<std::unique_ptr<Remote>> remotes_;  // At rank 0, from rank 1 on.
  std::optional<channels::Link> to_first_;        // At the other ranks.
  tensor::Pool chunks_;
  channels::Timer patience_{loop_};
  channels::CancellationGuard alive_;
};

}  // namespace fedring::trainer
