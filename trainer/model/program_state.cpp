#include "trainer/model/program_state.hpp"

#include <fmt/format.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;

/// The indexes of the parts in a saved state. The optimiser is in one of the first two.
enum Part : std::uint8_t {
  shared_optimizer,
  unshared_optimizer,
  own,
  local_description,
  local_values,
  part_count
};

constexpr std::size_t alignment = 8;
constexpr std::size_t granule = std::size_t{64} << 10U;

tensor::Strided memory_of(const Tensor& tensor) {
  // Other trainers do not need a local tensor's shape, so a program may leave it out.
  const std::span<const std::uint64_t> shape =
      tensor.shape.empty() ? std::span(&tensor.values.count, 1) : std::span(tensor.shape);
  const tensor::Strided memory{static_cast<std::byte*>(tensor.values.first), tensor.values.dtype, shape,
                               tensor.values.strides};
  if (memory.bytes() == tensor.values.count * tensor::size_of(memory.dtype)) return memory;
  throw InputError(fmt::format("local tensor {} has {} values, which do not fit its shape",
                               quote(tensor.name), tensor.values.count));
}

std::size_t room_for(const Tensor& tensor) {
  return (memory_of(tensor).bytes() + alignment - 1) / alignment * alignment;
}

std::string description_of(const std::vector<const Tensor*>& tensors) {
  std::vector<std::string> lines;
  lines.reserve(tensors.size());
  for (const Tensor* each : tensors)
    lines.push_back(fmt::format("{} {} [{}]", each->name, tensor::name_of(each->values.dtype),
                                fmt::join(each->shape, ", ")));
  return fmt::format("{}", fmt::join(lines, "; "));
}

}  // namespace

ProgramState::ProgramState(LocalModel& local_model, const Model& model, bool shares)
    : local_model_(local_model), model_(model), shares_(shares) {
  if (static_cast<bool>(model.save_optimizer) != static_cast<bool>(model.load_optimizer))
    throw InputError("a model has both save_optimizer and load_optimizer, or neither");
  if (static_cast<bool>(model.save_state) != static_cast<bool>(model.load_state))
    throw InputError("a model has both save_state and load_state, or neither");
}

std::vector<const Tensor*> ProgramState::local_tensors() const {
  std::vector<const Tensor*> found;
  for (const Tensor& tensor : local_model_.tensors.all()) {
    if (tensor.kind == Kind::local && tensor.values.count > 0) found.push_back(&tensor);
  }
  std::ranges::sort(found, {}, &Tensor::name);
  return found;
}

template <class Pass>
void ProgramState::over_local_tensors(const Buffer& flat, Pass pass) {
  std::size_t offset = 0;
  for (const Tensor* tensor : local_tensors()) {
    if (tensor->values.device && tensor->values.device != local_model_.tensors.device())
      throw InputError(fmt::format("local tensor {} is on another GPU than the model", quote(tensor->name)));
    tensor::Engine& engine = tensor->values.device ? *local_model_.engine : *host_;
    const tensor::Strided memory = memory_of(*tensor);
    pass(engine, memory, flat.slice(offset, memory.bytes()));
    engine.settle();
    offset += room_for(*tensor);
  }
}

// Sizes are rounded up. A state's size varies a little from round to round, and the pool reuses a buffer only
// for a request of the same size.
Buffer ProgramState::call(const Save& save) {
  Buffer saved;
  const auto allocate = [&](std::size_t bytes) {
    saved = memory_.take((bytes / granule + 1) * granule).slice(0, bytes);
    return saved.bytes();
  };
  if (save) save(allocate);
  return saved;
}

ProgramState::Copy ProgramState::copy(roles::StateStamp stamp, const std::vector<Buffer>& weights) {
  std::vector<Buffer> parts(part_count);
  parts[shares_ ? shared_optimizer : unshared_optimizer] = call(model_.save_optimizer);
  parts[own] = call(model_.save_state);
  const std::vector<const Tensor*> locals = local_tensors();
  if (!locals.empty()) {
    std::size_t bytes = 0;
    for (const Tensor* tensor : locals) bytes += room_for(*tensor);
    parts[local_description] = Buffer::copy_of(description_of(locals));
    parts[local_values] = memory_.take(bytes);
    std::ranges::fill(parts[local_values].bytes(), std::byte{});
    over_local_tensors(parts[local_values],
                       [](tensor::Engine& engine, const auto& memory, const Buffer& place) {
                         engine.pack(place, memory.dtype, memory, 1, 0);
                       });
  }
  const Buffer shared = parts[shared_optimizer];
  stamp.hash = optimizer_hash_.emplace(tensor::hash(shared.bytes()));
  stamp.bytes = shared.size();
  if (!model_.save_optimizer && !model_.save_state && locals.empty() && weights.empty()) parts.clear();
  parts.insert(parts.end(), weights.begin(), weights.end());
  return {{stamp, std::make_shared<update::StateParts>(update::StateParts{{shared}})}, std::move(parts)};
}

std::span<const Buffer> ProgramState::weights_in(const std::vector<Buffer>& parts) {
  return std::span(parts).subspan(std::min<std::size_t>(part_count, parts.size()));
}

void ProgramState::restore(const std::vector<Buffer>& parts) {
  const std::string description = description_of(local_tensors());
  if (parts.at(local_description).text() != description) {
    throw InputError(
        fmt::format("the local tensors in this trainer's saved state are {}, and the model's are {}; move "
                    "the state away to start them afresh",
                    quote(parts[local_description].text()), quote(description)));
  }
  over_local_tensors(parts.at(local_values),
                     [](tensor::Engine& engine, const auto& memory, const Buffer& place) {
                       engine.unpack(memory, place, memory.dtype);
                     });
  if (model_.load_state && !parts[own].empty()) model_.load_state(parts[own].bytes());
  const Buffer& optimizer =
      parts[shared_optimizer].empty() ? parts[unshared_optimizer] : parts[shared_optimizer];
  if (model_.load_optimizer && !optimizer.empty()) model_.load_optimizer(optimizer.bytes());
  optimizer_hash_ = tensor::hash(parts[shared_optimizer].bytes());
}

void ProgramState::load(const roles::trainer::Train& work, bool in_step) {
  if (work.saved) restore(work.saved->parts);
  const auto& [stamp, bytes, borrowed] = work.state;
  if ((in_step || borrowed) && model_.load_optimizer && stamp.bytes > 0 && optimizer_hash_ != stamp.hash)
    model_.load_optimizer(bytes->parts.front().bytes());
  optimizer_hash_.reset();
}

}  // namespace fedring::trainer
