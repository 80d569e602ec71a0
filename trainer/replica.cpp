#include "trainer/replica.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "diagnostics/wording.hpp"
#include "tensor/hash.hpp"
#include "tensor/kernels.hpp"

namespace fedring::trainer {
namespace {

using tensor::Buffer;

constexpr std::size_t most_metrics = 256;
constexpr std::size_t longest_metric_name = 128;

job::Tensors tensors_of(const Model& model) {
  job::Tensors tensors;
  for (const Tensor& tensor : model.tensors) tensors.push_back({.name = tensor.name, .shape = tensor.shape});
  return tensors;
}

Model checked(Model model, bool needs_gradients) {
  const job::Tensors specs = tensors_of(model);
  if (const auto fault = job::fault_in(specs)) throw InputError(*fault);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const auto require = [&spec = specs[i]](std::span<float> part, const char* what) {
      if (part.size() == spec.elements()) return;
      throw InputError(fmt::format("tensor {} has {} {}, and its shape calls for {}", quote(spec.name),
                                   part.size(), what, spec.elements()));
    };
    require(model.tensors[i].values, "values");
    if (needs_gradients) require(model.tensors[i].gradient, "gradient values");
  }
  if (static_cast<bool>(model.save_optimizer) != static_cast<bool>(model.load_optimizer)) {
    throw InputError("a model has both save_optimizer and load_optimizer, or neither");
  }
  return model;
}

/// Lays the tensors out, and puts them in the layout's order.
tensor::Layout arrange(std::vector<Tensor>& tensors) {
  std::vector<tensor::Spec> specs;
  std::map<std::string, Tensor> by_name;
  for (const Tensor& tensor : tensors) {
    specs.push_back({tensor.name, tensor::Dtype::f32, tensor.shape});
    by_name.emplace(tensor.name, tensor);
  }
  tensor::Layout layout(std::move(specs));
  std::ranges::transform(layout.entries(), tensors.begin(),
                         [&](const auto& entry) { return by_name.at(entry.spec.name); });
  return layout;
}

void set_metric(roles::Metrics& metrics, const std::string& name, double value) {
  if (name.size() > longest_metric_name || (metrics.size() == most_metrics && !metrics.contains(name))) {
    throw InputError(fmt::format("metric {} is past the limit of {} metrics with names of {} bytes",
                                 quote(name), most_metrics, longest_metric_name));
  }
  metrics[name] = value;
  if (!std::isfinite(value)) metrics.erase(name);
}

void add_samples(roles::Measurement& measurement, std::uint64_t samples) {
  if (samples > roles::most_samples - measurement.samples) {
    throw InputError(
        fmt::format("{} more samples pass the limit of {} in a round", samples, roles::most_samples));
  }
  measurement.samples += samples;
}

}  // namespace

Replica::Replica(Model model, const Setup& setup)
    : id_(setup.id),
      syncs_gradients_(setup.syncs_gradients()),
      model_(checked(std::move(model), syncs_gradients_)),
      layout_(arrange(model_.tensors)),
      session_(setup, {tensors_of(model_), pack(&Tensor::values), save_optimizer()}, pool_) {}

template <class Visit>
void Replica::for_each_tensor(const Buffer& flat, Visit visit) const {
  for (std::size_t i = 0; i < model_.tensors.size(); ++i) {
    const tensor::Layout::Entry& entry = layout_.entries()[i];
    visit(model_.tensors[i], flat.slice(entry.offset, entry.bytes).floats());
  }
}

Buffer Replica::pack(Part part) {
  Buffer flat = pool_.take(layout_.bytes());
  for_each_tensor(flat, [part](const Tensor& tensor, std::span<float> place) {
    std::ranges::copy(tensor.*part, place.begin());
  });
  return flat;
}

void Replica::unpack(const Buffer& flat, Part part) const {
  for_each_tensor(flat, [part](const Tensor& tensor, std::span<float> place) {
    std::ranges::copy(place, (tensor.*part).begin());
  });
}

roles::trainer::OptimizerState Replica::save_optimizer() {
  if (!syncs_gradients_ || !model_.save_optimizer) return {{}, Buffer{}};
  const std::vector<std::byte> bytes = model_.save_optimizer();
  const Buffer copy = pool_.take(bytes.size());
  std::ranges::copy(bytes, copy.bytes().begin());
  return {{.hash = optimizer_hash_.emplace(tensor::hash(bytes)), .bytes = bytes.size()}, copy};
}

bool Replica::next_round() {
  do {
    if (const auto finished = std::exchange(work_, std::nullopt)) commit(*finished);
    work_ = session_.mailbox().await_round();
    if (!work_) return false;
    begin(*work_);
  } while (work_->basis.closing);
  return true;
}

void Replica::begin(const roles::trainer::Train& work) {
  unpack(std::any_cast<Buffer>(work.model), &Tensor::values);
  if (syncs_gradients_ && model_.load_optimizer && optimizer_hash_ != work.state.stamp.hash) {
    model_.load_optimizer(std::any_cast<Buffer>(work.state.bytes).bytes());
  }
  optimizer_hash_.reset();

  report_ = {};
  if (!model_.evaluate || work.basis.round == roles::Round{1}) return;
  const Evaluation evaluation = model_.evaluate();
  session_.mailbox().note_batch();
  add_samples(report_.evaluation, evaluation.samples);
  for (const auto& [name, value] : evaluation.metrics) set_metric(report_.evaluation.metrics, name, value);
}

void Replica::commit(const roles::trainer::Train& work) {
  roles::trainer::Trained trained{.ticket = work.ticket, .report = report_, .state = save_optimizer()};
  if (report_.training.samples > 0) {
    const Buffer change = pool_.take(layout_.bytes());
    const std::span<const float> start = std::any_cast<Buffer>(work.model).floats();
    for_each_tensor(change, [&](const Tensor& tensor, std::span<float> place) {
      const auto before = start.subspan(place.data() - change.floats().data(), place.size());
      if (!tensor::subtract(place, tensor.values, before)) trained.report.finite = false;
    });
    if (trained.report.finite) trained.change = change;
  }
  session_.send(std::move(trained));
}

bool Replica::count_batch(std::uint64_t samples) {
  session_.mailbox().note_batch();
  if (!wanted() || samples == 0) return false;
  add_samples(report_.training, samples);
  if (!syncs_gradients_) return true;

  const roles::trainer::Ticket ticket = work_.value().ticket;
  const Buffer gradient = pack(&Tensor::gradient);
  session_.send(
      roles::trainer::GradientReady{ticket, samples, tensor::all_finite(gradient.floats()), gradient});
  const roles::Payload mean = session_.mailbox().await_gradient(ticket);
  if (mean.has_value()) unpack(std::any_cast<Buffer>(mean), &Tensor::gradient);
  return mean.has_value();
}

void Replica::report(const std::string& name, double value) {
  set_metric(report_.training.metrics, name, value);
}

bool Replica::wanted() { return work_ && session_.mailbox().wanted(work_->ticket); }

}  // namespace fedring::trainer
