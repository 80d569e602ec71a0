#include <fmt/core.h>

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "channels/collective/conformance/suite.hpp"
#include "tensor/layout.hpp"

namespace fedring::channels::conformance {
namespace {

using tensor::Buffer;

constexpr std::array<std::uint64_t, 3> shape{5, 33, 67};
constexpr std::size_t count = shape[0] * shape[1] * shape[2];
/// Packed, channels-last, and every other element.
constexpr std::array<std::array<std::int64_t, 3>, 3> orders{{{2211, 67, 1}, {2211, 1, 33}, {4422, 134, 2}}};

Buffer random_numbers(Dtype dtype, unsigned seed, bool with_inf) {
  std::minstd_rand random(seed);
  Buffer buffer = Buffer::unpooled(2 * count * tensor::size_of(dtype));
  for (std::byte& byte : buffer.bytes()) byte = static_cast<std::byte>(random());
  if (!tensor::is_float(dtype)) return buffer;
  std::vector<double> doubles(2 * count);
  for (double& value : doubles)
    value = std::ldexp(static_cast<double>(random() % 20001) / 1e4 - 1, -static_cast<int>(random() % 24));
  if (with_inf) doubles[std::size_t{2} * seed] = INFINITY;
  const std::vector<float> floats(doubles.begin(), doubles.end());
  tensor::narrow(dtype, buffer.bytes(),
                 dtype == Dtype::f64 ? std::as_bytes(std::span(doubles)) : std::as_bytes(std::span(floats)));
  return buffer;
}

/// Makes every pass on `device`, and returns all that the passes wrote and found.
std::string transcript(tensor::Device& device, Dtype dtype, std::span<const std::int64_t> strides,
                       bool with_inf) {
  const std::unique_ptr<tensor::Engine> engine = device.engine();
  const auto placed = [&](const Buffer& host) {
    Buffer buffer = device.memory().take(host.size());
    engine->copy(buffer, host);
    return buffer;
  };
  std::string text;
  const auto note = [&](const Buffer& buffer) {
    const Buffer host = Buffer::unpooled(buffer.size());
    engine->copy(host, buffer);
    const tensor::Findings found = engine->settle();
    text += fmt::format("{}{} {}", host.text(), found.non_finite, found.fingerprint);
  };
  const Buffer memory = placed(random_numbers(dtype, 1, with_inf));
  const Buffer other = placed(random_numbers(dtype, 2, with_inf)).slice(0, count * tensor::size_of(dtype));
  const tensor::Strided tensor{memory.bytes().data(), dtype, shape, strides};
  const bool castable = tensor::wide(dtype) == Dtype::f32;

  for (const Dtype type : {dtype, castable ? Dtype::f32 : dtype, castable ? Dtype::bf16 : dtype}) {
    const Buffer flat = device.memory().take(count * tensor::size_of(type));
    engine->pack(flat, type, tensor, type == dtype && tensor::is_float(dtype) ? 0.7 : 1, 3);
    engine->fingerprint(flat);
    note(flat);
    engine->unpack(tensor, flat, type);
    note(memory);
    engine->fill(flat, type, type == dtype);
    note(flat);
  }
  const Buffer on_host = Buffer::unpooled(other.size());
  engine->pack(on_host, dtype, tensor, 1, 0);
  engine->unpack(tensor::Flat(other.bytes(), dtype), on_host, dtype);
  note(other);
  return text;
}

/// Copies a transposed matrix to the host and back, through several windows that end inside rows.
void check_windows(tensor::Device& device) {
  constexpr std::array<std::uint64_t, 2> sides{1201, 1999};
  constexpr std::array<std::int64_t, 2> transposed{1, sides[0]};
  const Buffer numbers = Buffer::unpooled(sides[0] * sides[1] * sizeof(float));
  std::iota(numbers.floats().begin(), numbers.floats().end(), 0.0F);
  const Buffer expected = Buffer::unpooled(numbers.size());
  tensor::scatter({expected.bytes().data(), Dtype::f32, sides, transposed}, numbers.bytes());

  const std::unique_ptr<tensor::Engine> engine = device.engine();
  const Buffer memory = device.memory().take(numbers.size());
  const tensor::Strided matrix{memory.bytes().data(), Dtype::f32, sides, transposed};
  const Buffer as_stored = Buffer::unpooled(numbers.size());
  const Buffer in_order = Buffer::unpooled(numbers.size());
  engine->unpack(matrix, numbers, Dtype::f32);
  engine->copy(as_stored, memory);
  engine->pack(in_order, Dtype::f32, matrix, 1, 0);
  engine->settle();
  if (as_stored.text() != expected.text() || in_order.text() != numbers.text())
    throw RunError("a tensor that is larger than a window was not copied whole");
}

}  // namespace

void check_passes(TrialMember& member) {
  check_windows(*member.device());
  for (int type = 0; type <= static_cast<int>(Dtype::boolean); ++type) {
    for (const auto& strides : orders) {
      for (const bool with_inf : {false, true}) {
        const auto dtype = static_cast<Dtype>(type);
        if (transcript(*member.device(), dtype, strides, with_inf) ==
            transcript(*tensor::open_host(), dtype, strides, with_inf))
          continue;
        throw RunError(fmt::format("the passes over {} with the innermost stride {} differ from the host's",
                                   tensor::name_of(dtype), strides.back()));
      }
    }
  }
}

}  // namespace fedring::channels::conformance
