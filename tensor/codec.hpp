// Lossy codes for changes of parameters. Every processor decodes one to the same bits. Any thread may call
// these.
//
// int8 has blocks of up to 256 numbers: an fp32 scale, and then a byte for each. Blocks begin at multiples
// of 256 numbers from the start of the model's buffer, so a code does not depend on how the model is sliced.
#pragma once

#include "tensor/kernels.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

enum class Codec : std::uint8_t { raw, bf16, int8 };

/// Numbers at their place in the model's buffer, and how they are coded.
struct EncodedSection : Section {
  Codec codec = Codec::raw;
};

/// `wanted`, if those numbers are parameters that it makes smaller.
Codec codec_for(const Section& section, Codec wanted);
std::uint64_t encoded_bytes_of(const EncodedSection& numbers);

// These are not for raw numbers. `values` are of the wide type.

/// Leaves in `values` what the code has lost of them.
void encode(const EncodedSection& numbers, Out encoded, Out values);
void decode(const EncodedSection& numbers, Out values, In encoded);
/// next = before + the code's values, in the numbers' own type.
void add_decoded(const EncodedSection& numbers, Out next, In before, In encoded);
[[nodiscard]] Extent extent_of_decoded(const EncodedSection& numbers, In encoded);

}  // namespace fedring::tensor
