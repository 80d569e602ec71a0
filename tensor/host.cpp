#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/cache.hpp"
#include "tensor/device.hpp"
#include "tensor/elements.hpp"
#include "tensor/kernels.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {
namespace {

/// Memory that is kept for the next use.
class Scratch {
 public:
  Out take(std::size_t bytes) {
    if (buffer_.size() < bytes) buffer_ = Buffer::unpooled(bytes);
    return buffer_.bytes().first(bytes);
  }

 private:
  Buffer buffer_;
};

class HostEngine final : public Engine {
 public:
  void pack(const Buffer& out, Dtype type, const Strided& in, double weight, std::uint32_t tag) override {
    if (type == in.dtype) {
      if (in.first != out.bytes().data()) gather(out.bytes(), in);
    } else {
      convert(out.bytes(), type, in_order(in), in.dtype);
    }
    if (weight != 1) scale(type, out.bytes(), out.bytes(), weight);
    if (tag > findings_.non_finite && !all_finite(type, out.bytes())) findings_.non_finite = tag;
  }

  void unpack(const Strided& out, const Buffer& in, Dtype type) override {
    if (type == out.dtype && out.packed() && in.size() > most_bytes_to_cache)
      return copy_past_cache({out.first, out.bytes()}, in.bytes());
    if (type == out.dtype) return scatter(out, in.bytes());
    if (out.packed()) return convert({out.first, out.bytes()}, out.dtype, in.bytes(), type);
    const Out converted = ordered_.take(out.bytes());
    convert(converted, out.dtype, in.bytes(), type);
    scatter(out, converted);
  }

  void fill(const Buffer& out, Dtype type, bool lowest) override {
    if (lowest) return fill_lowest(type, out.bytes());
    std::ranges::fill(out.bytes(), std::byte{});
  }

  void fingerprint(const Buffer& in) override {
    const std::span words(reinterpret_cast<const std::uint32_t*>(in.bytes().data()), in.size() / 4);
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < words.size(); ++i) sum += fingerprint_term(words[i], i);
    findings_.fingerprint += sum;
  }

  void copy(const Buffer& out, const Buffer& in) override {
    std::ranges::copy(in.bytes(), out.bytes().begin());
  }

  Marker mark() override { return nullptr; }
  void follow(const Marker& /*marker*/) override {}
  Findings settle() override { return std::exchange(findings_, {}); }
  void* stream() override { return nullptr; }
  void use_stream(void* /*stream*/) override {}

 private:
  /// The tensor's own memory if it is packed, and otherwise a copy that lasts until the next call.
  In in_order(const Strided& tensor) {
    if (tensor.packed()) return {tensor.first, tensor.bytes()};
    const Out ordered = ordered_.take(tensor.bytes());
    gather(ordered, tensor);
    return ordered;
  }

  /// Converts between two different types among fp32, fp16 and bf16.
  void convert(Out out, Dtype to, In in, Dtype from) {
    if (from == Dtype::f32) return narrow(to, out, in);
    if (to == Dtype::f32) return widen(from, out, in);
    const Out widened = widened_.take(2 * in.size());
    widen(from, widened, in);
    narrow(to, out, widened);
  }

  Findings findings_;
  Scratch ordered_;
  Scratch widened_;
};

class Host final : public Device {
 public:
  [[nodiscard]] std::string identity() const override { return {}; }
  [[nodiscard]] std::string name() const override { return "the host"; }
  Pool& memory() override { return pool_; }
  Pool& staging() override { return pool_; }
  std::unique_ptr<Engine> engine() override { return std::make_unique<HostEngine>(); }
  void adopt_thread() override {}

 private:
  Pool pool_;
};

}  // namespace

std::shared_ptr<Device> open_host() { return std::make_shared<Host>(); }

}  // namespace fedring::tensor
