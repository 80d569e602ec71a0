// The double of NCCL. Ranks meet in shared memory, which the maker of the id holds open. A rank shows that it
// is alive by holding a lock on one byte of that memory.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tensor/cuda/passes.hpp"
#include "tests/gpu_double/double.hpp"

using namespace fedring::gpu_double;
using fedring::Dtype;
namespace element = fedring::tensor::cuda::element;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace {

constexpr std::size_t slot_bytes = std::size_t{1} << 20U;
constexpr std::uint64_t released = std::uint64_t{1} << 62U;  // Past every barrier.

/// What one rank is sending to another. The two ranks take turns with the pipe.
struct Pipe {
  std::atomic<std::size_t> filled;
  std::size_t announced;  // The size of the whole send.
  std::array<std::byte, slot_bytes / 16> bytes;
};

struct Slot {
  std::atomic<std::size_t> place;  // A hash of the rank's host and GPU, once it has joined.
  std::atomic<std::uint64_t> barriers;
  std::atomic<bool> has_aborted;
  std::size_t call;
  alignas(64) std::array<std::byte, slot_bytes> slot;
  std::array<Pipe, 16> pipes;  // To each rank.
};
using Room = std::array<Slot, 16>;

struct Call {
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int root;  // Negative for an allreduce.
};

struct Transfer {
  const void* data;
  std::size_t bytes;
  int peer;
  bool sends;
  std::size_t done = 0;
};

struct Group {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};
thread_local std::optional<Group> open_group;

std::pair<Dtype, std::size_t> facts_of(ncclDataType_t type) {
  const std::map<ncclDataType_t, std::pair<Dtype, std::size_t>> facts{
      {ncclInt8, {Dtype::i8, 1}},     {ncclUint8, {Dtype::u8, 1}},      {ncclInt32, {Dtype::i32, 4}},
      {ncclUint32, {Dtype::u32, 4}},  {ncclInt64, {Dtype::i64, 8}},     {ncclUint64, {Dtype::u64, 8}},
      {ncclFloat16, {Dtype::f16, 2}}, {ncclBfloat16, {Dtype::bf16, 2}}, {ncclFloat32, {Dtype::f32, 4}},
      {ncclFloat64, {Dtype::f64, 8}}};
  return facts.at(type);
}

void combine(Dtype dtype, ncclRedOp_t op, void* into, const void* term, std::int64_t count) {
  const auto combined = [op]<class T>(T a, T b) {
    return op == ncclSum ? static_cast<T>(a + b) : std::max(a, b);
  };
  for (std::int64_t i = 0; i < count; ++i) {
    if (dtype == Dtype::f64) {
      element::at<double>(into, i) = combined(element::at<double>(into, i), element::at<double>(term, i));
    } else if (dtype == Dtype::f32 || dtype == Dtype::f16 || dtype == Dtype::bf16) {
      element::store(dtype, into, i,
                     combined(element::load<float>(dtype, into, i), element::load<float>(dtype, term, i)));
    } else {
      element::with_integer(dtype, into, i,
                            [&]<class T>(T& number) { number = combined(number, element::at<T>(term, i)); });
    }
  }
}

/// Checks, for the length of a call, that no other thread uses the communicator.
struct Inside {
  explicit Inside(std::atomic<int>& count) : threads(count) {
    require(++threads == 1, "one thread at a time uses a communicator");
  }
  Inside(Inside&&) = delete;
  ~Inside() { --threads; }

  std::atomic<int>& threads;
};

/// The kernels of this process that have been launched and have not ended, by their numbers.
class Launches {
 public:
  std::uint64_t add() {
    const std::scoped_lock lock(mutex_);
    return *pending_.insert(++last_).first;
  }
  bool is_next(std::uint64_t kernel) {
    const std::scoped_lock lock(mutex_);
    return *pending_.begin() == kernel;
  }
  void remove(std::uint64_t kernel) {
    const std::scoped_lock lock(mutex_);
    pending_.erase(kernel);
  }

 private:
  std::mutex mutex_;
  std::set<std::uint64_t> pending_;
  std::uint64_t last_ = 0;
};

Launches& launches() {
  static auto* const all = new Launches;  // Streams may run during the exit.
  return *all;
}

void hang_if_set(const char* variable) {
  while (std::getenv(variable) != nullptr) std::this_thread::sleep_for(std::chrono::hours(1));
}

bool has_the_wrong_interface() {
  const char* right = std::getenv("FEDRING_DOUBLE_INTERFACE");
  const char* chosen = std::getenv("NCCL_SOCKET_IFNAME");
  return right != nullptr && (chosen == nullptr || std::strcmp(right, chosen) != 0);
}

}  // namespace

struct ncclComm {
  int size = 0;
  int rank = 0;
  int file = -1;
  Room* room = nullptr;
  bool connected = false;
  std::uint64_t calls = 0;
  int polls_left = 0;
  std::function<void()> deferred;  // A call that has returned and is not queued yet.
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> aborted = false;
  std::atomic<int> threads = 0;

  [[nodiscard]] flock lock_of(int member) const {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
  }

  [[nodiscard]] bool is_gone(int member) const {
    flock probe = lock_of(member);
    return ::fcntl(file, F_OFD_GETLK, &probe) == 0 && probe.l_type == F_UNLCK;
  }

  [[nodiscard]] bool pause() const {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    return !aborted && error == ncclSuccess;
  }

  bool barrier() {
    const std::uint64_t count = ++(*room)[rank].barriers;
    for (int member = 0; member < size; ++member) {
      while ((*room)[member].barriers < count) {
        if ((member + 1) % size == rank && is_gone(member) && (*room)[member].barriers < count)
          error = ncclRemoteError;
        if (!pause()) return false;
      }
    }
    return true;
  }

  bool exchange(const Call& call, const std::byte* input, std::byte* output, std::size_t bytes) {
    Slot& own = (*room)[rank];
    own.call = ((call.count * 16 + call.type) * 8 + call.op) * 32 + call.root;
    if (call.root < 0 || call.root == rank) std::memcpy(own.slot.data(), input, bytes);
    if (!barrier()) return false;
    for (int member = 0; member < size; ++member)
      require((*room)[member].call == own.call || (*room)[member].barriers >= released,
              "all ranks make the same call");
    std::memcpy(output, (*room)[std::max(call.root, 0)].slot.data(), bytes);
    const auto [dtype, width] = facts_of(call.type);
    for (int member = 1; call.root < 0 && member < size; ++member)
      combine(dtype, call.op, output, (*room)[member].slot.data(), static_cast<std::int64_t>(bytes / width));
    return barrier();
  }

  void run(const Call& call) {
    const std::size_t bytes = call.count * facts_of(call.type).second;
    const std::byte* input = real(call.input, bytes);
    std::byte* output = real(call.output, bytes);
    for (std::size_t done = 0; done < bytes; done += slot_bytes) {
      if (exchange(call, input + done, output + done, std::min(slot_bytes, bytes - done))) continue;
      if (call.root != rank) std::memset(output, 0xFF, bytes);
      (*room)[rank].slot.fill(std::byte{0x3C});  // The others run on, and see no error.
      (*room)[rank].barriers = released;
      return;
    }
  }

  bool advance(Transfer& transfer) {
    Pipe& pipe = transfer.sends ? (*room)[rank].pipes[transfer.peer] : (*room)[transfer.peer].pipes[rank];
    const std::size_t bytes = std::min(pipe.bytes.size(), transfer.bytes - transfer.done);
    if ((pipe.filled == 0) != transfer.sends) return false;
    std::byte* own = real(transfer.data, transfer.bytes) + transfer.done;
    if (transfer.sends) pipe.announced = transfer.bytes;
    require(pipe.announced == transfer.bytes, "a send and its receive are of one size");
    std::memcpy(transfer.sends ? pipe.bytes.data() : own, transfer.sends ? own : pipe.bytes.data(), bytes);
    pipe.filled = transfer.sends ? bytes : 0;
    transfer.done += bytes;
    return true;
  }

  void run(std::vector<Transfer> transfers) {
    while (!transfers.empty()) {
      bool moved = false;
      for (Transfer& transfer : transfers) moved = advance(transfer) || moved;
      std::erase_if(transfers, [](const Transfer& transfer) { return transfer.done == transfer.bytes; });
      if (!moved && !pause()) return;
    }
  }

  ncclResult_t queue(const Call& call, cudaStream_t stream) {
    require(call.op == ncclSum || call.op == ncclMax, "only sums and maxima are exact");
    return defer([this, call] { run(call); }, stream);
  }

  ncclResult_t defer(const std::function<void()>& work, cudaStream_t stream) {
    const Inside inside(threads);
    require(!aborted, "a communicator is not used after its abort");
    require(connected && !deferred, "the last call is seen to succeed before the next");
    require(error == ncclSuccess, "a communicator that has failed is only aborted");
    deferred = [this, work, stream] {
      enqueue(stream, [this, work, kernel = launches().add()] {
        while (!launches().is_next(kernel) && pause()) continue;
        hang_if_set("FEDRING_DOUBLE_KERNEL_HANGS");
        work();
        launches().remove(kernel);
      });
    };
    polls_left = 3;
    if (calls++ % 2 == 0) return ncclInProgress;
    std::exchange(deferred, nullptr)();
    return ncclSuccess;
  }

  void meet() {
    std::map<std::size_t, int> places;
    for (int member = 0; member < size; ++member) ++places[(*room)[member].place];
    if (places.contains(0) || has_the_wrong_interface()) return;
    connected = true;
    if (std::cmp_less(places.size(), size)) error = ncclInvalidUsage;  // Two ranks have one GPU.
  }
};

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage or system error";
}

ncclResult_t ncclGetVersion(int* version) {
  const char* chosen = std::getenv("FEDRING_DOUBLE_NCCL_VERSION");
  *version = chosen != nullptr ? std::stoi(chosen) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const int file = ::memfd_create("nccl-double", MFD_CLOEXEC);
  if (::ftruncate(file, sizeof(Room)) != 0) return ncclSystemError;
  std::snprintf(&id->internal[0], sizeof id->internal, "/proc/%d/fd/%d", ::getpid(), file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->magic == 0xcafebeef && config->blocking == 0,
          "a communicator that is to be aborted does not block");
  require(rank >= 0 && rank < size && std::cmp_less_equal(size, std::tuple_size_v<Room>),
          "a rank is one of the size");
  const int file = ::open(&id.internal[0], O_RDWR | O_CLOEXEC);
  if (file < 0 || std::getenv("FEDRING_DOUBLE_CANNOT_CONNECT") != nullptr) return ncclSystemError;
  // Communicators are never freed, so that a use after an abort is seen.
  static auto* const all = new std::vector<ncclComm_t>;
  ncclComm& communicator = *all->emplace_back(new ncclComm{size, rank, file});
  communicator.room =
      static_cast<Room*>(::mmap(nullptr, sizeof(Room), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  const flock lock = communicator.lock_of(rank);
  ::fcntl(file, F_OFD_SETLK, &lock);
  const char* host = std::getenv("NCCL_HOSTID");
  const std::size_t place =
      std::hash<std::string>{}((host != nullptr ? host : "") + std::to_string(current_gpu())) | 1U;
  require((*communicator.room)[rank].place.exchange(place) == 0, "an id serves one communicator");
  *made = &communicator;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Inside inside(communicator->threads);
  require(!communicator->aborted, "a communicator is not used after its abort");
  if (!communicator->connected) communicator->meet();
  if (communicator->deferred && --communicator->polls_left == 0)
    std::exchange(communicator->deferred, nullptr)();
  const bool busy = !communicator->connected || communicator->deferred;
  *state = communicator->error != ncclSuccess ? communicator->error.load()
           : busy                             ? ncclInProgress
                                              : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Inside inside(communicator->threads);
  hang_if_set("FEDRING_DOUBLE_ABORT_HANGS");
  hang_if_set("FEDRING_DOUBLE_KERNEL_HANGS");
  require(!communicator->aborted.exchange(true), "a communicator is aborted once");
  Room& room = *communicator->room;
  room[communicator->rank].has_aborted = true;
  for (int member = 0; member < communicator->size; ++member) {
    while (!room[member].has_aborted && !communicator->is_gone(member))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return communicator->queue({input, output, count, type, op, -1}, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return communicator->queue({input, output, count, type, ncclSum, root}, stream);
}

ncclResult_t ncclGroupStart() {
  require(!open_group, "groups are not nested");
  open_group.emplace();
  return ncclSuccess;
}

namespace {

ncclResult_t add_to_group(const Transfer& transfer, ncclComm_t communicator, cudaStream_t stream) {
  require(open_group.has_value(), "sends and receives that wait for each other are in one group");
  require(transfer.peer >= 0 && transfer.peer < communicator->size, "a peer is one of the ranks");
  Group& group = open_group.value();
  group.communicator = communicator;
  group.stream = stream;
  group.transfers.push_back(transfer);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_to_group({input, count * facts_of(type).second, peer, true}, communicator, stream);
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return add_to_group({output, count * facts_of(type).second, peer, false}, communicator, stream);
}

ncclResult_t ncclGroupEnd() {
  const Group group = std::exchange(open_group, std::nullopt).value();
  if (group.transfers.empty()) return ncclSuccess;
  return group.communicator->defer([group] { group.communicator->run(group.transfers); }, group.stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
