#include "channels/collective/nccl/communicator.hpp"

#include <fmt/core.h>

#include <boost/algorithm/hex.hpp>
#include <thread>
#include <utility>

#include "job/job.hpp"
#include "tensor/layout.hpp"

namespace fedring::channels::nccl {
namespace {

using tensor::Buffer;

/// A small operation is over sooner than a thread can be woken.
constexpr Duration eager_time(200);
constexpr Duration poll_period(50);
/// An operation's deadline allows for a link of 80 Mbit/s.
constexpr std::size_t least_bytes_in_a_microsecond = 10;

/// The GPU memory for what an all-to-all sends and receives.
constexpr std::size_t shuffle_room = std::size_t{32} << 20U;
constexpr std::size_t piece_alignment = 256;

/// NCCL has no 16-bit integers.
Dtype carried_as(Dtype dtype) { return dtype == Dtype::i16 || dtype == Dtype::u16 ? Dtype::i32 : dtype; }

ncclDataType_t type_of(Dtype dtype) {
  switch (dtype) {  // clang-format off
    case Dtype::f64: return ncclFloat64;
    case Dtype::f32: return ncclFloat32;
    case Dtype::f16: return ncclFloat16;
    case Dtype::bf16: return ncclBfloat16;
    case Dtype::i64: return ncclInt64;
    case Dtype::u64: return ncclUint64;
    case Dtype::i32: return ncclInt32;
    case Dtype::u32: return ncclUint32;
    case Dtype::i8: return ncclInt8;
    default: return ncclUint8;
  }  // clang-format on
}

}  // namespace

std::string Communicator::make_id() {
  ncclUniqueId id{};
  if (const ncclResult_t result = Library::get().unique_id(&id); result != ncclSuccess)
    throw RunError(fmt::format("NCCL cannot make an id: {}", Library::get().error_string(result)));
  return boost::algorithm::hex(std::string(&id.internal[0], sizeof id.internal));
}

void Communicator::connect(const std::string& id, std::size_t size, std::size_t rank) {
  ncclUniqueId unique{};
  if (id.size() != 2 * sizeof unique.internal ||
      id.find_first_not_of("0123456789ABCDEF") != std::string::npos)
    throw RunError("the id for NCCL is malformed");
  boost::algorithm::unhex(id).copy(&unique.internal[0], sizeof unique.internal);
  if (cancelled_) throw RunError("cancelled");
  engine_ = gpu_->engine();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  await_acceptance(
      nccl_.init(&communicator_, static_cast<int>(size), unique, static_cast<int>(rank), &config));
}

// The weight goes in before the sum, since NCCL's own mean is biased for bf16 and cannot weigh.
Buffer Communicator::own_term(const Reduction& reduction, const Buffer& room, Dtype dtype) {
  const double weight = reduction.op == Reduction::Op::sum ? reduction.weight : 1;
  if (!reduction.input.empty() && weight == 1 && dtype == reduction.dtype) return reduction.input;
  if (!reduction.input.empty()) {
    engine_->pack(room, dtype, tensor::Flat(reduction.input.bytes(), reduction.dtype), weight, 0);
  } else if (dtype == reduction.dtype) {
    engine_->fill(room, dtype, reduction.op == Reduction::Op::max);
  } else {
    engine_->fill(reduction.output, reduction.dtype, true);
    engine_->pack(room, dtype, tensor::Flat(reduction.output.bytes(), reduction.dtype), 1, 0);
  }
  return room;
}

void Communicator::allreduce(const Reduction& reduction) {
  require_open();
  // The caller's stream may be a whole backward pass behind, which no deadline should count.
  if (reduction.ready) poll(Duration::max() / 2, [&](ncclResult_t) { return reduction.ready->passed(); });
  engine_->follow(reduction.ready);

  const Dtype dtype = carried_as(reduction.dtype);
  const std::size_t count = reduction.output.size() / tensor::size_of(reduction.dtype);
  const Buffer sum =
      dtype == reduction.dtype ? reduction.output : gpu_->memory().take(count * tensor::size_of(dtype));
  const Buffer term = own_term(reduction, sum, dtype);
  complete(nccl_.allreduce(term.bytes().data(), sum.bytes().data(), count, type_of(dtype),
                           reduction.op == Reduction::Op::sum ? ncclSum : ncclMax, communicator_,
                           static_cast<cudaStream_t>(engine_->stream())),
           sum.size());
  if (dtype != reduction.dtype)
    engine_->unpack(tensor::Flat(reduction.output.bytes(), reduction.dtype), sum, dtype);
  // The engine holds the buffers of its passes until it settles.
  if (term.bytes().data() == sum.bytes().data()) engine_->settle();
}

void Communicator::broadcast(const Buffer& buffer, std::size_t source) {
  require_open();
  std::byte* first = buffer.bytes().data();
  complete(nccl_.broadcast(first, first, buffer.size(), ncclUint8, static_cast<int>(source), communicator_,
                           static_cast<cudaStream_t>(engine_->stream())),
           buffer.size());
}

void Communicator::all_to_all(const Shuffle& shuffle, std::size_t rank) {
  require_open();
  const std::size_t piece = shuffle_room / 2 / shuffle.members() / piece_alignment * piece_alignment;
  const Buffer room = gpu_->memory().take(shuffle_room);
  auto* stream = static_cast<cudaStream_t>(engine_->stream());
  for (std::uint64_t offset = 0; offset < shuffle.largest(); offset += piece) {
    // For each peer, the piece to send and then the piece to receive. A pair is on the host and on the GPU.
    std::vector<std::pair<Buffer, Buffer>> pieces;
    for (std::size_t peer = 0; peer < shuffle.members(); ++peer) {
      for (const Buffer& parcel : {shuffle.outgoing()[peer], shuffle.incoming()[peer]}) {
        const Buffer part = peer == rank || offset >= parcel.size() ? Buffer() : parcel.slice(offset, piece);
        pieces.emplace_back(part, room.slice(pieces.size() * piece, part.size()));
      }
    }
    for (std::size_t i = 0; i < pieces.size(); i += 2) engine_->copy(pieces[i].second, pieces[i].first);

    // `end_group` reports the errors of all calls in the group.
    nccl_.begin_group();
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const std::span<std::byte> bytes = pieces[i].second.bytes();
      const int peer = static_cast<int>(i / 2);
      if (bytes.empty()) continue;
      i % 2 == 0 ? nccl_.send(bytes.data(), bytes.size(), ncclUint8, peer, communicator_, stream)
                 : nccl_.receive(bytes.data(), bytes.size(), ncclUint8, peer, communicator_, stream);
    }
    complete(nccl_.end_group(), shuffle_room);

    for (std::size_t i = 1; i < pieces.size(); i += 2) engine_->copy(pieces[i].first, pieces[i].second);
    engine_->settle();
  }
}

void Communicator::complete(ncclResult_t result, std::size_t bytes) {
  await_acceptance(result);
  const tensor::Marker end = engine_->mark();
  liveness_->note_work(end);
  const Duration time = patience_ + Duration(bytes / least_bytes_in_a_microsecond);
  // An error ends NCCL's kernel early, so the state is read once more after the stream is seen to be done.
  bool passed = false;
  if (!poll(time, [&](ncclResult_t) { return std::exchange(passed, end->passed()); }))
    give_up(fmt::format("it waited {} s for the other members", time / std::chrono::seconds(1)));
}

void Communicator::await_acceptance(ncclResult_t result) {
  if (result == ncclSuccess) return;
  if (result != ncclInProgress) give_up(nccl_.error_string(result));
  const Duration time = std::max(patience_, setup_time);
  if (!poll(time, [](ncclResult_t state) { return state == ncclSuccess; }))
    give_up(fmt::format("it waited {} s for its connections", time / std::chrono::seconds(1)), true);
}

// A long gap between two polls means that the process did not run, so it counts as `longest_gap` at most.
bool Communicator::poll(Duration time, const std::function<bool(ncclResult_t)>& done) {
  Duration waited{};
  for (Duration polled_at = steady_time(); waited <= time; ++liveness_->progress) {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t result = nccl_.state(communicator_, &state); result != ncclSuccess) state = result;
    if (state != ncclSuccess && state != ncclInProgress) give_up(nccl_.error_string(state));
    if (cancelled_) give_up("cancelled");
    if (done(state)) return true;
    waited < eager_time ? std::this_thread::yield() : std::this_thread::sleep_for(poll_period);
    const Duration now = steady_time();
    waited += std::min(now - std::exchange(polled_at, now), job::longest_gap);
  }
  return false;
}

void Communicator::require_open() {
  if (communicator_ == nullptr || cancelled_) give_up("cancelled");
}

// Aborting here, while the caller still holds the buffers, keeps them from being reused under NCCL.
void Communicator::give_up(const std::string& cause, bool is_unconnected) {
  const Failure failure{"NCCL: " + cause, is_unconnected};
  if (const auto failed = std::exchange(failed_, nullptr)) failed(failure);
  abort();
  throw RunError(failure.cause);
}

// The members are moved out first: if NCCL's abort hangs, another thread goes on using this object.
void Communicator::abort() {
  ncclComm_t communicator = std::exchange(communicator_, nullptr);
  std::unique_ptr<tensor::Engine> engine = std::move(engine_);
  ++liveness_->aborts;
  if (communicator != nullptr) nccl_.abort(communicator);
  engine.reset();
  --liveness_->aborts;
}

}  // namespace fedring::channels::nccl
