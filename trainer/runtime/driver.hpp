// Connects the trainer's state machine to a broker, a ring, an uplink, the site's disk and a clock.
//
// `feed` gives the machine an input, and carries out the actions that it returns. Their outcomes come back as
// further inputs. Actions for the user's thread go into the `Mailbox`. The driver lives on the protocol's
// thread.
#pragma once

#include <optional>

#include "channels/collective/backends.hpp"
#include "channels/mqtt/mqtt.hpp"
#include "roles/protocol/topics.hpp"
#include "roles/trainer/machine.hpp"
#include "trainer/group/ranks.hpp"
#include "trainer/runtime/requests.hpp"
#include "trainer/runtime/user_frozen_store.hpp"
#include "trainer/sync/ring.hpp"
#include "uplink/notices.hpp"
#include "uplink/release_file.hpp"
#include "uplink/state_keeper.hpp"
#include "uplink/uplink.hpp"

namespace fedring::trainer {

/// What a trainer brings to a job, as its program has it before the first round.
struct InitialState {
  job::Tensors tensors;
  roles::UpdateId weights;  ///< The live tensors.
  FrozenTensors& frozen;
  std::uint64_t frozen_digest = 0;
  roles::trainer::OptimizerState optimizer;
  uplink::StateKeeper::Parts program;
  std::optional<job::Columns> columns;
  std::optional<job::ConfigFiles> config;
  std::shared_ptr<tensor::Device> gpu;  ///< For NCCL. It may be null, or the model's device.
  const Group* group = nullptr;
  std::optional<roles::Round> unfinished_save;  ///< As in `StateKeeper::Start`.
};

class Driver {
 public:
  /// Stops the loop when the machine exits. `local_tables` is null if the model has none. Of `model`, the
  /// driver uses only what other threads may use.
  Driver(channels::Loop& loop, const Setup& setup, const LocalModel& model, const LocalTables* local_tables,
         InitialState initial, Mailbox& mailbox);
  Driver(Driver&&) = delete;

  void feed(const roles::trainer::Input& input);
  [[nodiscard]] std::string address() const { return backends_.address().text(); }
  void connect_ranks(const job::Address& first) { ranks_->links().connect(first); }
  void begin_sum(roles::SumRequest sum) { requests_.begin_sum(std::move(sum), audit_); }
  uplink::Uplink& uplink() { return uplink_; }
  uplink::StateKeeper& keeper() { return keeper_; }
  [[nodiscard]] const std::optional<roles::Exit>& exit() const { return exit_; }

 private:
  /// Null unless the model is sharded.
  [[nodiscard]] ShardedSite* sharded_site() const { return ranks_ ? ranks_->sharded_site() : nullptr; }

  void hear(const roles::Notice& notice);

  void perform(const roles::trainer::Announce& announce);
  void perform(const roles::trainer::FormRing& form);
  void perform(const roles::trainer::SetNcclId& set_nccl_id) { ring_.value().set_nccl_id(set_nccl_id.id); }
  void perform(const roles::trainer::LeaveRing&);
  void perform(const roles::trainer::ExchangeState& exchange_state) { ring_.value().perform(exchange_state); }
  template <class Id>
  void perform(const roles::trainer::Broadcast<Id>& broadcast) {
    ring_.value().perform(broadcast);
  }
  void perform(const roles::trainer::ReduceUpdates& reduce) { ring_.value().perform(reduce); }
  void perform(const roles::trainer::ReduceBuckets& reduce) { ring_.value().perform(reduce); }
  void perform(const roles::trainer::LookUp& lookup) { ring_.value().perform(lookup); }
  void perform(const roles::trainer::ShareRows& share) { ring_.value().perform(share); }
  void perform(const roles::trainer::GatherRows& gather) { ring_.value().perform(gather); }
  void perform(const roles::trainer::DivideRows& division) { embedding_shard_.perform(division); }
  void perform(const roles::trainer::StepRows& step) { embedding_shard_.perform(step); }
  void perform(const roles::trainer::FetchRows& fetch) { embedding_shard_.perform(fetch); }
  void perform(const roles::trainer::Restore& restore) { keeper_.perform(restore); }
  void perform(const roles::trainer::Retain& retain) { keeper_.perform(retain); }
  void perform(const roles::trainer::Encode& encode) { encoder_.perform(encode); }
  void perform(const roles::trainer::Dial& dial);
  void perform(const roles::trainer::Tell& tell);
  void perform(const roles::trainer::HangUp&);
  void perform(const roles::Log& line);
  void perform(const roles::trainer::Warn& line);
  void perform(const roles::Exit& exit);
  template <class ForTheUser>
  void perform(const ForTheUser& action) {
    mailbox_.put(action);
  }

  channels::Loop& loop_;
  const Setup& setup_;
  const LocalModel& model_;
  Mailbox& mailbox_;
  const roles::trainer::Feed feed_ = [this](const roles::trainer::Input& input) { feed(input); };
  uplink::Audit audit_;
  UserFrozenStore frozen_;
  std::unique_ptr<Ranks> ranks_;  // Null without a process group.
  uplink::ModelMemory memory_;
  uplink::Notices notices_{setup_.port.network};
  roles::Topics topics_;
  std::optional<roles::Exit> exit_;

  uplink::StateKeeper keeper_;
  uplink::Encoder encoder_{loop_, setup_.job, memory_, keeper_};
  channels::Backends backends_;
  uplink::OpenSslPrimitives primitives_;
  std::unique_ptr<roles::secure::Credentials> credentials_;  // Null without secure aggregation.
  uplink::ReleaseFile releases_;
  roles::trainer::Machine machine_;
  channels::Mqtt mqtt_;
  Requests requests_{setup_,
                     mqtt_,
                     {[this](const roles::RunConfig& config) { mailbox_.put(config); },
                      [this](const roles::SumReply& reply) { mailbox_.put(reply); }}};
  channels::Timer ticker_;
  uplink::Uplink uplink_;
  EmbeddingShard embedding_shard_;
  std::optional<Ring> ring_;
};

}  // namespace fedring::trainer
