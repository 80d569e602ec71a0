#include "channels/collective/copying.hpp"

namespace fedring::channels {

using tensor::Buffer;

void CopyingCollective::copy(const Buffer& out, const Buffer& in, const tensor::Marker& ready,
                             Callback done) {
  const auto work = [engine = engine_, out, in, ready] {
    engine->follow(ready);
    engine->copy(out, in);
    engine->settle();
  };
  loop().offload(work, unless_failed(std::move(done)));
}

Handle CopyingCollective::allreduce(const Reduction& reduction) {
  if (reduction.output.empty() || reduction.output.on_device() == on_device_)
    return delegate([this, reduction] { return inner_->allreduce(reduction); });
  return enqueue([this, reduction] {
    tensor::Pool& pool = on_device_ ? gpu_.memory() : gpu_.staging();
    Reduction here = reduction;
    here.input = pool.take(reduction.input.size());
    here.output = pool.take(reduction.output.size());
    copy(here.input, reduction.input, reduction.ready, [this, here, output = reduction.output] {
      after(inner_->allreduce(here), [this, sum = here.output, output](const Outcome&) {
        copy(output, sum, {}, [this] { finish(); });
      });
    });
  });
}

Handle CopyingCollective::broadcast(const Buffer& buffer, std::size_t source) {
  if (!buffer.on_device() || on_device_)
    return delegate([this, buffer, source] { return inner_->broadcast(buffer, source); });
  return enqueue([this, buffer, source] {
    const Buffer here = gpu_.staging().take(buffer.size());
    if (source == rank()) {
      copy(here, buffer, {}, [this, here, source] {
        after(inner_->broadcast(here, source), [this](const Outcome&) { finish(); });
      });
    } else {
      after(inner_->broadcast(here, source),
            [this, here, buffer](const Outcome&) { copy(buffer, here, {}, [this] { finish(); }); });
    }
  });
}

Handle CopyingCollective::all_to_all(const Shuffle& shuffle) {
  return delegate([this, shuffle] { return inner_->all_to_all(shuffle); });
}

Handle CopyingCollective::exchange(std::string record) {
  return delegate([this, record = std::move(record)] { return inner_->exchange(record); });
}

}  // namespace fedring::channels
