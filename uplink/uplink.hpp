// A committer's connections to the aggregator's shards, which the machine sees as one: if any fails, all end.
//
// Each message goes to every shard, and each slice goes to the shard that owns it. What arrives becomes
// inputs for the machine, but a round is passed on only once its model is whole and checked. UplinkState
// makes those decisions, and this class moves the bytes. Only the protocol's thread uses it.
#pragma once

#include <deque>
#include <optional>

#include "roles/trainer/io.hpp"
#include "roles/trainer/uplink_state.hpp"
#include "update/update.hpp"
#include "uplink/audit.hpp"
#include "uplink/downloads.hpp"
#include "uplink/queries.hpp"
#include "uplink/route.hpp"

namespace fedring::uplink {

class Uplink {
 public:
  struct Handlers {
    roles::trainer::Feed feed;
    DownloadObserver* observer = nullptr;
  };

  /// What is passed by reference, apart from `id` and `network`, must outlive this object.
  Uplink(channels::Loop& loop, const job::Job& job, const job::TrainerId& id,
         const channels::Network& network, ModelMemory memory, Audit& audit, Handlers handlers);
  Uplink(Uplink&&) = delete;

  /// Drops the present connections. The new ones are made when `tell` is given the Hello.
  void dial(const roles::trainer::Dial& dial);
  void tell(const roles::trainer::Tell& tell);
  void hang_up();
  /// For each live tensor, how urgent its slices are, in both directions.
  void set_priorities(std::vector<std::uint64_t> priorities);

  /// The number of shards that were last dialled, and at least 1.
  [[nodiscard]] std::size_t shards() const { return std::max<std::size_t>(dial_.shards.size(), 1); }
  /// Sends one question to each shard, and fills in the questions' serial.
  void ask(std::vector<Question> questions, Queries::Done done);

 private:
  void connect(std::size_t shard);
  void disconnect();
  void fail(std::size_t shard, const std::string& cause);
  void refuse(std::size_t shard, const std::string& cause);
  void say(const roles::Upstream& message);
  [[nodiscard]] std::span<const update::Slice> slices_to_send(std::size_t shard,
                                                              const roles::AnnouncedUpload& announced) const;
  void upload(std::size_t shard, std::span<const update::Slice> slices, const update::Update& update);
  void upload_as_filled(const update::Update& update);
  void upload_private(std::size_t shard, std::span<const update::Slice> slices,
                      const std::shared_ptr<const roles::trainer::Tell>& tell);
  void upload_frozen();
  void send(std::size_t shard, const update::Slice& slice, const tensor::Buffer& data, bool is_encoded,
            const channels::Callback& leaving = {});
  void send_rows(roles::CommitSerial serial, const std::shared_ptr<const table::Bundle>& rows);
  void stop_sending(std::optional<roles::CommitSerial> serial, bool is_received);

  void hear(std::size_t shard, const roles::Downstream& message, const channels::SliceLink::Attachment& rows);
  void deliver();
  void deliver_with_model(const roles::Open& open, roles::Time opened_at);

  channels::Loop& loop_;
  const job::Job& job_;
  ModelMemory memory_;
  Audit& audit_;
  Handlers handlers_;
  Route route_;
  roles::trainer::UplinkState state_;
  std::vector<std::uint64_t> priorities_;
  std::optional<Downloads> downloads_;
  roles::trainer::Dial dial_;
  roles::Hello hello_;
  std::deque<std::optional<channels::SliceLink>> links_;  // By shard.
  Queries queries_{loop_};
  tensor::Pool private_slices_;
  channels::CancellationGuard uploading_;
};

}  // namespace fedring::uplink
