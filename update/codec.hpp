// Lossy encodings for the deltas of parameters. Every processor decodes an encoded delta to the same bits.
// Any thread may call these functions.
//
// int8 has blocks of up to 256 numbers: an fp32 scale, and then a byte for each number. Blocks begin at
// multiples of 256 numbers from the start of the model's buffer, so the encoding does not depend on how the
// model is sliced.
#pragma once

#include "tensor/kernels.hpp"
#include "tensor/layout.hpp"

namespace fedring::update {

/// `masked` has a 32-bit word for each float, in uploads only. uplink/masking.hpp makes and reads those
/// words.
enum class Codec : std::uint8_t { raw, bf16, int8, masked };

/// Numbers at their place in the model's buffer, and how they are encoded.
struct EncodedSection : tensor::Section {
  Codec codec = Codec::raw;

  [[nodiscard]] bool is_compressed() const { return codec != Codec::raw && codec != Codec::masked; }
};

/// Returns `wanted` if the section has live floats to mask, or float parameters that this codec makes
/// smaller. Otherwise it returns `raw`.
Codec codec_for(const tensor::Section& section, Codec wanted);
std::uint64_t encoded_bytes_of(const EncodedSection& numbers);

// The functions below require numbers that are compressed. `values` are of the wide type.

/// Encodes `values`, and leaves in `values` what the encoding has lost of them.
void encode(const EncodedSection& numbers, tensor::Out encoded, tensor::Out values);
void decode(const EncodedSection& numbers, tensor::Out values, tensor::In encoded);
/// next = before + the decoded delta, in the numbers' own type.
void add_decoded(const EncodedSection& numbers, tensor::Out next, tensor::In before, tensor::In encoded);
[[nodiscard]] tensor::Extent extent_of_decoded(const EncodedSection& numbers, tensor::In encoded);

}  // namespace fedring::update
