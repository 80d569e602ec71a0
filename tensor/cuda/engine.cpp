#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "tensor/cuda/gpu.hpp"
#include "tensor/cuda/passes.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor::cuda {
namespace {

constexpr std::uint64_t threads_in_a_block = 256;
constexpr std::uint64_t most_blocks = 2048;

class GpuEvent final : public Event {
 public:
  GpuEvent(CUcontext context, CUstream stream) : context_(context) {
    const ContextScope scope(context_);
    driver_.check(driver_.event_create(&event_, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC),
                  "make an event");
    driver_.check(driver_.event_record(event_, stream), "record an event");
  }
  GpuEvent(GpuEvent&&) = delete;
  ~GpuEvent() override {  // NOLINT(bugprone-exception-escape): the driver has loaded.
    const ContextScope scope(context_);
    driver_.event_destroy(event_);
  }

  [[nodiscard]] bool passed() const override {
    const ContextScope scope(context_);
    const CUresult result = driver_.event_query(event_);
    if (result != CUDA_ERROR_NOT_READY) driver_.check(result, "finish its work");
    return result == CUDA_SUCCESS;
  }

  void wait() const override {
    const ContextScope scope(context_);
    driver_.check(driver_.event_wait(event_), "finish its work");
  }

  [[nodiscard]] CUevent handle() const { return event_; }

 private:
  const Driver& driver_ = Driver::get();
  CUcontext context_;
  CUevent event_ = nullptr;
};

Pass pass_over(Pass::Op op, const Buffer& flat, Dtype type, const Strided& tensor) {
  Pass pass{.op = op,
            .flat_type = type,
            .strided_type = tensor.dtype,
            .count = flat.size() / size_of(type),
            .flat = flat.bytes().data(),
            .strided = tensor.first};
  if (tensor.packed()) return pass;
  const std::vector<Axis> axes = tensor.axes();
  if (axes.size() > most_axes)
    throw InputError("a tensor on a GPU has more than 6 axes out of order; make it contiguous");
  for (const Axis& axis : axes) {
    pass.extents.at(pass.axes) = axis.extent;
    pass.strides.at(pass.axes++) = axis.stride;
  }
  return pass;
}

// Passes of one kind are gathered into one launch, which goes out when it is full or anything else is queued.
class GpuEngine final : public Engine {
 public:
  explicit GpuEngine(Gpu& gpu)
      : gpu_(gpu), report_(gpu.memory().take(sizeof(Report))), findings_(gpu.staging().take(sizeof(Report))) {
    const ContextScope scope(gpu_.context());
    driver_.check(driver_.stream_create(&own_stream_, CU_STREAM_NON_BLOCKING), "make a stream");
    stream_ = own_stream_;
    launch_.report = reinterpret_cast<Report*>(report_.bytes().data());
    clear_report();
  }
  GpuEngine(GpuEngine&&) = delete;

  /// Waits for the queued work, or else the pools would hand out buffers that are still in use.
  ~GpuEngine() override {  // NOLINT(bugprone-exception-escape): the driver has loaded.
    try {
      GpuEvent(gpu_.context(), stream_).wait();
    } catch (const RunError&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed runs nothing more.
    }
    const ContextScope scope(gpu_.context());
    driver_.stream_destroy(own_stream_);
  }

  void pack(const Buffer& out, Dtype type, const Strided& in, double scale, std::uint32_t tag) override {
    if (out.on_device()) {
      Pass pass = pass_over(Pass::Op::pack, out, type, in);
      pass.scale = scale;
      pass.tag = tag;
      return add(pass, out);
    }
    if (in.packed() && type == in.dtype && scale == 1 && tag == 0) return copy(out, borrowed(in));
    for (std::size_t offset = 0; offset < out.size(); offset += window_bytes) {
      const Buffer part = out.slice(offset, window_bytes);
      over_window(in, type, offset, part.size(),
                  [&](const Strided& block, const Buffer& flat) { pack(flat, type, block, scale, tag); });
      copy(part, window(part.size()));
    }
  }

  void unpack(const Strided& out, const Buffer& in, Dtype type) override {
    if (in.on_device()) return add(pass_over(Pass::Op::unpack, in, type, out), in);
    if (out.packed() && type == out.dtype) return copy(borrowed(out), in);
    for (std::size_t offset = 0; offset < in.size(); offset += window_bytes) {
      const Buffer part = in.slice(offset, window_bytes);
      copy(window(part.size()), part);
      over_window(out, type, offset, part.size(),
                  [&](const Strided& block, const Buffer& flat) { unpack(block, flat, type); });
    }
  }

  void fill(const Buffer& out, Dtype type, bool lowest) override {
    add(pass_over(lowest ? Pass::Op::fill_lowest : Pass::Op::fill_zero, out, type, {.dtype = type}), out);
  }

  void fingerprint(const Buffer& in) override {
    add(pass_over(Pass::Op::fingerprint, in, Dtype::u32, {.dtype = Dtype::u32}), in);
  }

  void copy(const Buffer& out, const Buffer& in) override {
    if (in.empty()) return;
    flush();
    held_.insert(held_.end(), {out, in});
    const ContextScope scope(gpu_.context());
    driver_.check(
        driver_.copy(address_of(out.bytes().data()), address_of(in.bytes().data()), in.size(), stream_),
        "copy");
  }

  Marker mark() override {
    flush();
    return std::make_shared<GpuEvent>(gpu_.context(), stream_);
  }

  void follow(const Marker& marker) override {
    if (!marker) return;
    flush();
    const ContextScope scope(gpu_.context());
    driver_.check(driver_.stream_wait(stream_, dynamic_cast<const GpuEvent&>(*marker).handle(), 0),
                  "order its streams");
  }

  Findings settle() override {
    copy(findings_, report_);
    clear_report();
    mark()->wait();
    held_.clear();
    Report report{};
    std::memcpy(&report, findings_.bytes().data(), sizeof report);
    return {report.non_finite, report.fingerprint};
  }

  void* stream() override {
    flush();
    return stream_;
  }

  void use_stream(void* stream) override {
    if (stream == stream_) return;
    const Marker so_far = mark();
    stream_ = static_cast<CUstream>(stream);
    follow(so_far);
  }

 private:
  /// A packed tensor's memory, which the caller keeps alive.
  static Buffer borrowed(const Strided& tensor) {
    return {{std::shared_ptr<std::byte>(), tensor.first}, tensor.bytes(), Place::device};
  }

  Buffer window(std::size_t bytes) {
    if (window_.empty()) window_ = gpu_.memory().take(window_bytes);
    return window_.slice(0, bytes);
  }

  /// The window stands for `bytes` of the tensor's flat buffer, from `offset` on. Calls `pass` with each
  /// block of the tensor in that range, and with the block's place in the window.
  template <class MakePass>
  void over_window(const Strided& tensor, Dtype type, std::size_t offset, std::size_t bytes, MakePass pass) {
    const std::size_t width = size_of(type);
    for_each_block(tensor, offset / width, bytes / width, [&](const Strided& block, std::uint64_t before) {
      pass(block, window(bytes).slice(before * width, block.elements() * width));
    });
  }

  void add(const Pass& pass, const Buffer& flat) {
    if (pass.count == 0) return;
    if (gathered_ == launch_.passes.size() || pass.op != launch_.passes.front().op) flush();
    launch_.passes.at(gathered_++) = pass;
    held_.push_back(flat);
  }

  void flush() {
    const std::span passes = std::span(launch_.passes).first(std::exchange(gathered_, 0));
    if (passes.empty()) return;
    const std::uint64_t longest = std::ranges::max(passes, {}, &Pass::count).count;
    const std::uint64_t blocks =
        std::min((longest + threads_in_a_block - 1) / threads_in_a_block, most_blocks);
    void* argument = &launch_;
    const ContextScope scope(gpu_.context());
    driver_.check(
        driver_.launch(gpu_.kernel(), static_cast<unsigned>(blocks), static_cast<unsigned>(passes.size()), 1,
                       threads_in_a_block, 1, 1, 0, stream_, &argument, nullptr),
        "launch fedring's kernel");
  }

  void clear_report() {
    const ContextScope scope(gpu_.context());
    driver_.check(driver_.set(address_of(launch_.report), 0, sizeof(Report), stream_), "clear memory");
  }

  const Driver& driver_ = Driver::get();
  Gpu& gpu_;
  CUstream own_stream_ = nullptr;
  CUstream stream_ = nullptr;
  Buffer report_;
  Buffer findings_;  // The report's copy on the host.
  Buffer window_;
  std::vector<Buffer> held_;
  Launch launch_;
  std::size_t gathered_ = 0;
};

}  // namespace

std::unique_ptr<Engine> Gpu::engine() { return std::make_unique<GpuEngine>(*this); }

}  // namespace fedring::tensor::cuda
