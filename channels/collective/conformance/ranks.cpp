#include "channels/collective/conformance/ranks.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <set>
#include <thread>

namespace fedring::channels::conformance {

struct TrialMember::SharedState {
  struct Slot {
    std::atomic<std::uint16_t> port;
    std::atomic<std::uint64_t> meetings;
    std::array<char, 512> error;
  };

  std::array<Slot, 64> slots;
  std::atomic<pid_t> meant_to_die;
  std::array<double, 1024> figures;
  std::size_t recorded;
};

namespace {

constexpr unsigned longest_trial_s = 300;
constexpr std::size_t hosts = 3;

// NCCL refuses two ranks on one GPU unless it takes them for different hosts.
std::shared_ptr<tensor::Device> device_for(const Trial& trial, std::size_t rank) {
  if (!trial.on_gpu) return tensor::open_host();
  const std::size_t gpus = tensor::count_gpus();
  if (trial.size > gpus) {
    ::setenv("NCCL_HOSTID", fmt::format("rank-{}", rank).c_str(), 1);
    ::setenv("NCCL_P2P_DISABLE", "1", 1);
    ::setenv("NCCL_SHM_DISABLE", "1", 1);
    ::setenv("NCCL_NET", "Socket", 1);
  }
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  return tensor::open_gpu(static_cast<int>(rank % gpus));
}

[[noreturn]] void run_rank(const Trial& trial, std::size_t index, TrialMember::SharedState& shared,
                           const std::function<void(TrialMember&)>& body) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::alarm(longest_trial_s);
  try {
    TrialMember member(trial, index, shared);
    member.form(trial.size);
    body(member);
    member.meet();
  } catch (const std::exception& error) {
    std::array<char, 512>& text = shared.slots.at(index).error;
    fmt::format("rank {}: {}", index, error.what()).copy(text.data(), text.size() - 1);
    std::_Exit(status_failed);
  }
  std::_Exit(status_done);
}

}  // namespace

TrialMember::TrialMember(const Trial& trial, std::size_t rank, SharedState& shared)
    : trial_(trial),
      rank_(rank),
      size_(trial.size),
      shared_(shared),
      device_(device_for(trial, rank)),
      engine_(device_->engine()),
      backends_(loop_, {job_tag("conformance"), {"127.0.0.1", 0}, trial.patience},
                trial.on_gpu ? device_ : nullptr,
                [](const Nccl::Loss& loss) { throw RunError(loss.cause); }) {
  shared_.slots.at(rank).port = backends_.address().port;
}

void TrialMember::meet() {
  shared_.slots.at(rank_).meetings = ++meetings_;
  for (std::size_t other = 0; other < size_; ++other) {
    while (shared_.slots.at(other).meetings < meetings_) std::this_thread::sleep_for(Duration(200));
  }
}

void TrialMember::form(std::size_t size) {
  size_ = size;
  meet();
  std::string id;
  Formation formation{
      .view = ++view_, .rank = rank_, .backend = trial_.backend, .has_gpu_buffers = trial_.on_gpu};
  for (std::size_t each = 0; each < size; ++each) {
    formation.addresses.push_back({"127.0.0.1", shared_.slots.at(each).port});
    formation.hosts.push_back(
        std::to_string(trial_.backend == job::Backend::hierarchical ? each % hosts : 0));
  }
  formation.id_made = [&](const std::string& made) { id = made; };
  ring_.reset();
  ring_ = backends_.form(formation);
  while (trial_.backend == job::Backend::nccl) {
    if (const std::string made = complete(ring_->exchange(id)).records.front(); !made.empty())
      return ring_->set_nccl_id(made);
  }
}

Outcome TrialMember::await(const Handle& handle) {
  Outcome result;
  handle.then([&](const Outcome& outcome) {
    result = outcome;
    loop_.stop();
  });
  loop_.run();
  return result;
}

Outcome TrialMember::complete(const Handle& handle) {
  Outcome outcome = await(handle);
  if (outcome.failure)
    throw RunError(
        fmt::format("an operation failed at rank {}: {}", outcome.failure->peer, outcome.failure->cause));
  return outcome;
}

void TrialMember::record(double figure) {
  if (rank_ == 0) shared_.figures.at(shared_.recorded++) = figure;
}

void TrialMember::die() {
  shared_.meant_to_die = ::getpid();
  std::ignore = std::raise(SIGKILL);
  std::abort();
}

std::vector<double> run_ranks(const Trial& trial, const std::function<void(TrialMember&)>& body) {
  void* memory = ::mmap(nullptr, sizeof(TrialMember::SharedState), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const std::shared_ptr<TrialMember::SharedState> shared(
      static_cast<TrialMember::SharedState*>(memory),
      [](void* all) { ::munmap(all, sizeof(TrialMember::SharedState)); });
  std::ignore = std::fflush(nullptr);

  std::set<pid_t> running;
  std::string failure;
  for (std::size_t index = 0; index < trial.size && failure.empty(); ++index) {
    const pid_t pid = ::fork();
    if (pid == 0) run_rank(trial, index, *shared, body);
    pid > 0 ? void(running.insert(pid)) : void(failure = "cannot start a process: " + system_cause());
  }
  for (; !running.empty(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    std::erase_if(running, [&](pid_t pid) {
      if (!failure.empty()) ::kill(pid, SIGKILL);
      int status = 0;
      if (::waitpid(pid, &status, WNOHANG) == 0) return false;
      if (status != 0 && pid != shared->meant_to_die && failure.empty())
        failure = WIFSIGNALED(status) ? fmt::format("a rank was ended by {}", ::strsignal(WTERMSIG(status)))
                                      : "a rank failed";
      return true;
    });
  }
  for (const TrialMember::SharedState::Slot& slot : shared->slots) {
    if (slot.error.front() != 0) failure += fmt::format("\n  {}", slot.error.data());
  }
  if (!failure.empty()) throw RunError(failure);
  return {shared->figures.begin(), shared->figures.begin() + shared->recorded};
}

}  // namespace fedring::channels::conformance
