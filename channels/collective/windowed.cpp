#include "channels/collective/windowed.hpp"

#include <algorithm>
#include <utility>

#include "diagnostics/error.hpp"
#include "tensor/layout.hpp"

namespace fedring::channels {

using tensor::Buffer;

WindowedCollective::Copier::Copier(const std::shared_ptr<tensor::Device>& gpu)
    : device_(gpu ? gpu : tensor::open_host()) {}

// A pool reuses a buffer only for a request of the same size, so every window is allocated whole.
Buffer WindowedCollective::Copier::take_window(tensor::Place place, std::size_t bytes) {
  tensor::Pool& pool = place == tensor::Place::device ? device_->memory() : device_->staging();
  return pool.take(tensor::window_bytes).slice(0, bytes);
}

void WindowedCollective::Copier::copy(const Buffer& out, Dtype out_type, const Buffer& in, Dtype in_type,
                                      const tensor::Marker& ready) {
  tensor::Engine& engine = out.on_device() || in.on_device() ? *engine_ : *host_engine_;
  engine.follow(ready);
  out.on_device() ? engine.unpack(tensor::Flat(out.bytes(), out_type), in, in_type)
                  : engine.pack(out, out_type, tensor::Flat(in.bytes(), in_type), 1, 0);
  engine.settle();
}

WindowedCollective::WindowedCollective(Loop& loop, std::unique_ptr<Collective> inner,
                                       std::shared_ptr<Copier> copier, const Options& options)
    : Sequenced(loop, options.rank),
      inner_(std::move(inner)),
      place_(options.place),
      may_fall_back_(options.may_fall_back),
      copier_(std::move(copier)) {
  enqueue([this, own = std::string(options.has_gpu_buffers ? "gpu" : "host")] {
    after(inner_->exchange(own), [this, own](const Outcome& outcome) {
      is_mixed_ = std::ranges::any_of(outcome.records, [&](const std::string& each) { return each != own; });
      finish();
    });
  });
}

Handle WindowedCollective::allreduce(const Reduction& reduction) {
  const Dtype type = reduction.widens ? tensor::wide(reduction.dtype) : reduction.dtype;
  const std::size_t step = tensor::window_bytes / tensor::size_of(type) * tensor::size_of(reduction.dtype);
  const bool needs_copies =
      !reduction.output.empty() && (!is_in_place(reduction.output) || type != reduction.dtype);
  if (!needs_copies && reduction.output.size() <= step)
    return pass_on([this, reduction] { return inner_->allreduce(reduction); });
  const auto move = [this, reduction, type, step](std::size_t offset, const Callback& done) {
    reduce_window(reduction.slice(offset, step), type, done);
  };
  return enqueue([this, reduction, needs_copies, windows = Windows{reduction.output.size(), step, move}] {
    if (needs_copies || is_mixed_) return begin(windows);
    after(inner_->allreduce(reduction), [this](const Outcome&) { finish(); });
  });
}

Handle WindowedCollective::broadcast(const Buffer& buffer, std::size_t source) {
  if (is_in_place(buffer))
    return pass_on([this, buffer, source] { return inner_->broadcast(buffer, source); });
  const auto move = [this, buffer, source](std::size_t offset, const Callback& done) {
    broadcast_window(buffer.slice(offset, tensor::window_bytes), source, done);
  };
  return enqueue([this, windows = Windows{.bytes = buffer.size(), .move = move}] { begin(windows); });
}

Handle WindowedCollective::all_to_all(const Shuffle& shuffle) {
  return pass_on([this, shuffle] { return inner_->all_to_all(shuffle); });
}

Handle WindowedCollective::exchange(std::string record) {
  return pass_on([this, record = std::move(record)] { return inner_->exchange(record); });
}

// The inner collective keeps its operations in order, so they wait here only behind windows.
Handle WindowedCollective::pass_on(const std::function<Handle()>& start) {
  return is_idle() ? start() : delegate(start);
}

void WindowedCollective::begin(const Windows& windows) {
  const auto shared = std::make_shared<Windows>(windows);
  start_window(shared);
  start_window(shared);
}

// Offloaded work ends in the order in which it was given, so all members move their windows in one order.
void WindowedCollective::start_window(const std::shared_ptr<Windows>& windows) {
  if (windows->started >= windows->bytes) return;
  const std::size_t offset = std::exchange(windows->started, windows->started + windows->step);
  windows->move(offset, unless_failed([this, windows] {
                  windows->finished += windows->step;
                  windows->finished < windows->bytes ? start_window(windows) : finish();
                }));
}

void WindowedCollective::reduce_window(const Reduction& part, Dtype type, const Callback& done) {
  const auto window =
      std::make_shared<Reduction>(Reduction{.weight = part.weight, .op = part.op, .dtype = type});
  const auto copy_in = [copier = copier_, place = place_, part, window] {
    const std::size_t count = part.output.size() / tensor::size_of(part.dtype);
    window->output = copier->take_window(place, count * tensor::size_of(window->dtype));
    if (part.input.empty()) return;
    window->input = copier->take_window(place, window->output.size());
    copier->copy(window->input, window->dtype, part.input, part.dtype, part.ready);
  };
  const auto copy_back = [copier = copier_, part, window] {
    copier->copy(part.output, part.dtype, window->output, window->dtype);
  };
  copy_then(copy_in, [this, window, copy_back, done] {
    after(inner_->allreduce(*window),
          [this, copy_back, done](const Outcome&) { copy_then(copy_back, done); });
  });
}

void WindowedCollective::broadcast_window(const Buffer& part, std::size_t source, const Callback& done) {
  const auto window = std::make_shared<Buffer>();
  const bool is_source = source == rank();
  const auto copy_in = [copier = copier_, place = place_, part, window, is_source] {
    *window = copier->take_window(place, part.size());
    if (is_source) copier->copy(*window, Dtype::u8, part, Dtype::u8);
  };
  const auto copy_back = [copier = copier_, part, window, is_source] {
    if (!is_source) copier->copy(part, Dtype::u8, *window, Dtype::u8);
  };
  copy_then(copy_in, [this, window, source, copy_back, done] {
    after(inner_->broadcast(*window, source),
          [this, copy_back, done](const Outcome&) { copy_then(copy_back, done); });
  });
}

void WindowedCollective::copy_then(Callback copy, Callback next) {
  if (!may_fall_back_) return loop().offload(std::move(copy), unless_failed(std::move(next)));
  const auto error = std::make_shared<std::optional<std::string>>();
  const auto attempt = [copy = std::move(copy), error] {
    try {
      copy();
    } catch (const RunError& thrown) {
      *error = thrown.what();
    }
  };
  loop().offload(attempt, unless_failed([this, error, next = std::move(next)] {
                   *error ? fail(rank(), **error) : next();
                 }));
}

}  // namespace fedring::channels
