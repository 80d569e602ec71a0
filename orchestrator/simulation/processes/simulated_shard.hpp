// One shard. The classes of roles/shard make every decision, and its slices travel and are aggregated one by
// one.
#pragma once

#include "orchestrator/simulation/processes/simulated_link.hpp"
#include "roles/shard/dispatcher.hpp"
#include "roles/shard/model_versions.hpp"
#include "roles/shard/uploads.hpp"

namespace fedring::simulation {

/// Callbacks refer to this object, so it must outlive the world's run, even after `close`.
class SimulatedShard {
 public:
  using LinkId = roles::aggregator::LinkId;

  struct ModelSlice {
    roles::CandidateVersion candidate;
    std::size_t index = 0;
    std::uint64_t word = 0;
    bool is_masked = false;  ///< The word is then what the open model's word lacks of the next model's.
  };
  using Downward = std::variant<roles::Downstream, roles::Order, ModelSlice>;

  struct Handlers {
    std::function<void(const roles::ShardReport&)> report;
    std::function<void(const roles::aggregator::Input&)> coordinator;  ///< Only for shard 0.
  };

  SimulatedShard(Environment& env, ProcessRef process, std::size_t index, roles::Incarnation coordinator,
                 Handlers handlers, bool is_middle = false);
  SimulatedShard(SimulatedShard&&) = delete;

  [[nodiscard]] const ProcessRef& process() const { return process_; }
  [[nodiscard]] const std::string& address() const { return address_; }
  void close();

  void obey(const roles::Order& order);
  // The coordinator's actions, for shard 0.
  void perform(const roles::aggregator::Tell& tell) { say(tell.link, tell.message); }
  void perform(const roles::aggregator::Command& command);
  void perform(const roles::aggregator::HangUp& action) { hang_up(action.link); }
  void say(LinkId link, const Downward& message);
  void hang_up(LinkId link);

  // For the committers and shard workers that dial this shard.
  LinkId accept(Socket socket, std::function<void(const Downward&)> hear);
  void hear(LinkId link, const roles::Upstream& message);
  void hear(LinkId link, const roles::ShardReport& report) const;
  void land(LinkId link, roles::CommitSerial serial, std::size_t index, const Symbol& update);

 private:
  struct Connection {
    std::unique_ptr<SimulatedLink> link;
    std::function<void(const Downward&)> hear;
    roles::Hello hello;
    std::optional<roles::ModelKey> key;  // Of the model that is on its way.
    bool has_base = false;
  };
  struct Model {
    roles::CandidateVersion candidate;
    tensor::Buffer slices;  // In the whole model's layout.
    std::vector<std::size_t> ready;
    bool is_masked = false;      // Only the masked sum is being made.
    update::EncodedDelta delta;  // With streaming.
  };

  struct Tensors {
    roles::Arrivals arrivals;
    std::optional<Symbol> symbol;     // Once a slice has come.
    roles::BaseVersion base_version;  // The version that the upload was announced for.

    [[nodiscard]] bool is_whole() const { return arrivals.whole(); }
  };
  using Uploads = roles::shard::Uploads<Tensors>;

  void on(const roles::Prepare& prepare) const {
    handlers_.report(roles::ModelReady{.candidate = prepare.candidate});
  }
  void on(const roles::Load& load);
  void on(const roles::Aggregate& aggregate);
  void on(const roles::BeginRound& order);
  void on(const roles::Write& write);
  void on(const roles::Invite& /*for the dispatcher*/) {}
  void on(const roles::Shutdown& /*for the process*/) {}

  [[nodiscard]] Tensors allocate(const roles::UploadId& id) const;
  void expect(const roles::Hello& sender, const roles::AnnouncedUpload& announced);
  void aggregate_what_is_due();
  void aggregate(std::size_t index);
  void report_model(const roles::UpdateId& update);
  [[nodiscard]] std::uint64_t bits_of(const Model& model) const;
  void perform(const roles::shard::Dispatcher::Actions& actions);
  void serve(const roles::shard::SendModel& order);
  void send(LinkId link, const Model& model, std::size_t index);

  Environment& env_;
  ProcessRef process_;
  std::size_t index_;
  roles::Incarnation coordinator_;
  Handlers handlers_;
  bool is_middle_;
  const update::Slicing& slicing_;
  std::string address_;
  bool closed_ = false;

  roles::shard::Dispatcher dispatcher_{env_.job,
                                       [this] { return roles::ModelKey{order_.candidate.value, index_}; }};
  std::map<LinkId, Connection> links_;
  LinkId last_link_;

  roles::shard::ModelVersions<Model> models_;
  Uploads uploads_{env_.job, {[this](const roles::UploadId& id) { return allocate(id); }, handlers_.report}};
  roles::Aggregate order_;
  std::vector<Uploads::Shared> terms_;  // Of `order_`, until it is carried out or superseded.
  bool is_aggregating_ = false;
};

}  // namespace fedring::simulation
