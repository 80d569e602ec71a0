#include "channels/collective/nccl/nccl.hpp"

#include <fstream>
#include <utility>

#include "channels/collective/nccl/worker.hpp"
#include "channels/collective/sequenced.hpp"

namespace fedring::channels {
namespace nccl {
namespace {

constexpr const char* interface_setting = "NCCL_SOCKET_IFNAME";

/// Whether the user has chosen NCCL's interface. NCCL takes its settings from the environment or two files.
bool has_chosen_interface() {
  const char* named = std::getenv("NCCL_CONF_FILE");
  const char* home = std::getenv("HOME");
  const std::string own = named != nullptr ? named : std::string(home != nullptr ? home : "") + "/.nccl.conf";
  for (const std::string& path : {own, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(interface_setting)) return true;
    }
  }
  return std::getenv(interface_setting) != nullptr;
}

class NcclRing final : public Sequenced {
 public:
  NcclRing(Loop& loop, Worker& worker, std::shared_ptr<Communicator> communicator,
           std::unique_ptr<Collective> control, Nccl::Membership membership, const Nccl::Lost& lost)
      : Sequenced(loop, membership.rank),
        worker_(worker),
        communicator_(std::move(communicator)),
        control_(std::move(control)),
        size_(membership.size) {
    const auto failure = std::make_shared<Communicator::Failure>();
    const Callback report = unless_failed([this, failure, lost] {
      if (failure->is_unconnected) lost({Nccl::Loss::Kind::never_connects, failure->cause});
      fail(rank(), failure->cause);
    });
    communicator_->on_failure([post = worker.poster(), failure, report](const Communicator::Failure& found) {
      *failure = found;
      post(report);
    });
    if (membership.rank != 0) return;
    const auto id = std::make_shared<std::string>();
    on_worker([id](Communicator&) { *id = Communicator::make_id(); },
              [id, made = std::move(membership.id_made)] { made(*id); });
  }
  ~NcclRing() override { cancel(); }

  void set_nccl_id(const std::string& id) override {
    if (failed() || std::exchange(has_id_, true)) return;
    on_worker(
        [id, size = size_, own = rank()](Communicator& communicator) { communicator.connect(id, size, own); },
        [] {});
    if (waiting_) std::exchange(waiting_, nullptr)();
  }

  Handle allreduce(const Reduction& reduction) override {
    if (reduction.output.empty())
      return delegate([this, reduction] { return control_->allreduce(reduction); });
    return run([reduction](Communicator& communicator) { communicator.allreduce(reduction); });
  }

  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override {
    if (buffer.empty())
      return delegate([this, buffer, source] { return control_->broadcast(buffer, source); });
    return run([buffer, source](Communicator& communicator) { communicator.broadcast(buffer, source); });
  }

  Handle all_to_all(const Shuffle& shuffle) override {
    if (shuffle.largest() == 0) return delegate([this, shuffle] { return control_->all_to_all(shuffle); });
    return run(
        [shuffle, own = rank()](Communicator& communicator) { communicator.all_to_all(shuffle, own); });
  }

  Handle exchange(std::string record) override {
    return delegate([this, record = std::move(record)] { return control_->exchange(record); });
  }

 private:
  using Task = std::function<void(Communicator&)>;

  // A member that aborts lets its kernel run to the end on stale data, so the other members' kernels may
  // succeed with garbage. A result therefore counts only once every member has said that its own kernel ended
  // well.
  Handle run(Task task) {
    return enqueue([this, task = std::move(task)] {
      Callback start = [this, task] {
        on_worker(task, [this] { after(control_->exchange({}), [this](const Outcome&) { finish(); }); });
      };
      has_id_ ? start() : waiting_.swap(start);
    });
  }

  // A failure is blamed on this member, since NCCL does not say which member is at fault.
  void on_worker(Task task, Callback next) {
    const auto error = std::make_shared<std::optional<std::string>>();
    const Callback done =
        unless_failed([this, error, next = std::move(next)] { *error ? fail(rank(), **error) : next(); });
    worker_.run([communicator = communicator_, task = std::move(task)] { task(*communicator); },
                [error, done](const std::optional<std::string>& thrown) {
                  *error = thrown;
                  done();
                });
  }

  void stop() override {
    waiting_ = nullptr;
    control_->cancel();
    communicator_->cancel();
    worker_.run([communicator = communicator_] { communicator->abort(); }, nullptr);
  }

  Worker& worker_;
  std::shared_ptr<Communicator> communicator_;
  std::unique_ptr<Collective> control_;
  std::size_t size_;
  bool has_id_ = false;
  Callback waiting_;  // Starts the operation that is waiting for the NCCL id.
};

class Backend final : public Nccl {
 public:
  Backend(Loop& loop, Options options) : loop_(loop), options_(std::move(options)), worker_(loop, options_) {}

  std::unique_ptr<Collective> form(std::unique_ptr<Collective> control, Membership membership) override {
    auto communicator = std::make_shared<Communicator>(options_.gpu, options_.patience, worker_.liveness());
    return std::make_unique<NcclRing>(loop_, worker_, std::move(communicator), std::move(control),
                                      std::move(membership), options_.lost);
  }

 private:
  Loop& loop_;
  Options options_;
  Worker worker_;
};

}  // namespace
}  // namespace nccl

std::unique_ptr<Nccl> Nccl::open(Loop& loop, Options options) {
  nccl::Library::get();
  if (!options.interface.empty() && !nccl::has_chosen_interface())
    ::setenv(nccl::interface_setting, ("=" + options.interface).c_str(), 0);  // Without "=" it is a prefix.
  return std::make_unique<nccl::Backend>(loop, std::move(options));
}

}  // namespace fedring::channels
