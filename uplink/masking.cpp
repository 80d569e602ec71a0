#include "uplink/masking.hpp"

#include <cassert>

#include "roles/secure/encoding.hpp"
#include "trust/cipher.hpp"
#include "uplink/words.hpp"

namespace fedring::uplink {
namespace {

/// The numbers that are worked on at once, so that all passes over them stay in the cache.
constexpr std::size_t numbers_at_once = 16'384;

template <class Number, class Bytes>
std::span<Number> numbers_in(Bytes bytes) {
  return {reinterpret_cast<Number*>(bytes.data()), bytes.size() / sizeof(Number)};
}

/// A number's place is its index in the model's buffer, as if all of the buffer were of its type.
std::uint64_t first_place_of(const tensor::Section& section) {
  return section.offset / tensor::size_of(section.dtype);
}
trust::Cipher cipher_of(const roles::secure::MaskKey& key, Dtype dtype) {
  return {key, static_cast<std::uint64_t>(dtype)};
}
double of_kind(const roles::Magnitudes& both, Kind kind) {
  return kind == Kind::buffer ? both.buffers : both.parameters;
}

void add_masks(std::span<const roles::secure::MaskKey> keys, bool subtracts, Dtype dtype, std::uint64_t place,
               std::span<Word> words) {
  thread_local std::vector<Word> room;
  room.resize(words.size());
  const std::span mask(room);
  for (const roles::secure::MaskKey& key : keys) {
    cipher_of(key, dtype).keystream(std::as_writable_bytes(mask), place * sizeof(Word));
    add_or_subtract(words, mask, subtracts);
  }
}

template <class Float>
void add_scaled_noise(std::span<const double> normals, double deviation, std::span<Float> values) {
  std::ranges::transform(values, normals, values.begin(), [=](double value, double normal) {
    return static_cast<Float>(value + normal * deviation);
  });
}

}  // namespace

void add_noise(const roles::secure::Noise& noise, const tensor::Section& section, tensor::Out values) {
  std::vector<double> normals(section.bytes / tensor::size_of(section.dtype));
  cipher_of(noise.key, section.dtype).normal(normals, first_place_of(section));
  section.dtype == Dtype::f64 ? add_scaled_noise(normals, noise.deviation, numbers_in<double>(values))
                              : add_scaled_noise(normals, noise.deviation, numbers_in<float>(values));
}

void mask(const roles::secure::Masking& masking, double scale, const tensor::Section& section,
          tensor::In values, tensor::Out words) {
  const Dtype dtype = section.dtype;
  const std::size_t size = tensor::size_of(dtype);
  const double factor = scale * of_kind(masking.factors, section.kind);
  std::vector<double> noise;
  std::vector<float> widened;
  for (std::size_t first = 0; first < section.bytes / size; first += numbers_at_once) {
    const std::size_t count = std::min(numbers_at_once, section.bytes / size - first);
    const std::uint64_t place = first_place_of(section) + first;
    const std::span<Word> out = numbers_in<Word>(words).subspan(first, count);
    tensor::In in = values.subspan(first * size, count * size);
    if (tensor::wide(dtype) != dtype) {
      widened.resize(count);
      tensor::widen(dtype, std::as_writable_bytes(std::span(widened)), in);
      in = std::as_bytes(std::span(widened));
    }
    if (masking.noise.deviation > 0) {
      noise.resize(count);
      cipher_of(masking.noise.key, dtype).normal(noise, place);
    }
    quantize(tensor::wide(dtype), in, factor, noise, masking.noise.deviation, out);
    add_masks(masking.added, false, dtype, place, out);
    add_masks(masking.subtracted, true, dtype, place, out);
  }
}

void add_words(tensor::Out sum, tensor::In words) {
  add_or_subtract(numbers_in<Word>(sum), numbers_in<const Word>(words), false);
}

void unmask(const roles::secure::Unmasking& unmasking, const tensor::Section& section, tensor::In sum,
            tensor::Out mean) {
  thread_local std::vector<Word> sums;
  const std::span<const Word> words = numbers_in<const Word>(sum);
  sums.assign(words.begin(), words.end());
  add_masks(unmasking.seeds, true, section.dtype, first_place_of(section), sums);
  const double factor = of_kind(unmasking.factors, section.kind);
  const auto limit =
      static_cast<std::int32_t>(roles::secure::largest_sum + static_cast<double>(unmasking.seeds.size()));
  dequantize(sums, factor, limit, tensor::wide(section.dtype), mean);
}

// A number may be wider than its word, so the pass goes from the last number to the first.
void add_unmasked(const roles::secure::Unmasking& unmasking, const tensor::Section& section, tensor::Out next,
                  tensor::In before) {
  const Dtype dtype = section.dtype;
  const std::size_t size = tensor::size_of(dtype);
  assert(tensor::wide(dtype) == dtype);
  for (std::size_t end = section.bytes / size; end > 0;) {
    const std::size_t count = std::min(numbers_at_once, end);
    const std::size_t first = end -= count;
    const tensor::Out out = next.subspan(first * size, count * size);
    const tensor::In old = before.subspan(first * size, count * size);
    unmask(unmasking, {dtype, section.kind, section.offset + first * size, out.size()},
           next.subspan(first * sizeof(Word), count * sizeof(Word)), out);
    section.kind == Kind::buffer ? tensor::next_buffers(dtype, out, out, old)
                                 : tensor::add_scaled(dtype, out, old, out, unmasking.learning_rate);
  }
}

}  // namespace fedring::uplink
