// Lossy encodings for the deltas of parameters. Every processor decodes an encoded delta to the same bits.
// Any thread may call these functions.
//
// Numbers are encoded in *blocks*, by the formats in update/codecs/. A block has 256 numbers, or for the
// sparse codecs a *chunk* of 4096. Blocks begin at multiples of their size from the start of the model's
// buffer, so a cut between blocks does not change the encoding. A cut inside a block makes two shorter
// blocks.
#pragma once

#include "tensor/kernels.hpp"
#include "tensor/layout.hpp"

namespace fedring::update {

/// `masked` has a 32-bit word for each float, in uploads only. uplink/masking.hpp makes and reads those
/// words. `topk` is for uploads only, and `topk_int8` for the downloads that go with them.
enum class Codec : std::uint8_t { raw, bf16, int8, masked, int4, topk, topk_int8 };

/// No codec has a longer block.
inline constexpr std::size_t chunk_numbers = 4096;

/// Sites keep different numbers of their deltas, so the mean of sparse uploads needs a denser codec.
constexpr Codec download_codec_for(Codec upload) { return upload == Codec::topk ? Codec::topk_int8 : upload; }

/// Numbers at their place in the model's buffer, and how they are encoded.
struct EncodedSection : tensor::Section {
  Codec codec = Codec::raw;

  [[nodiscard]] bool is_compressed() const { return codec != Codec::raw && codec != Codec::masked; }
};

/// Returns `wanted` if the section has live floats to mask, or float parameters that this codec makes
/// smaller. Otherwise it returns `raw`.
Codec codec_for(const tensor::Section& section, Codec wanted);
std::uint64_t encoded_bytes_of(const EncodedSection& numbers);

/// Why a peer is refused if its slice is not well formed.
inline constexpr const char* malformed_slice = "an encoded slice is malformed";

// The functions below require numbers that are compressed. `values` are of the wide type.

/// Encodes `values`, and leaves in `values` what the encoding has lost of them.
void encode(const EncodedSection& numbers, tensor::Out encoded, tensor::Out values);
/// Whether a peer's bytes follow the codec's format, as NaN and Inf do. Decoding other bytes of the right
/// length is safe, but its result means nothing.
[[nodiscard]] bool is_well_formed(const EncodedSection& numbers, tensor::In encoded);
void decode(const EncodedSection& numbers, tensor::Out values, tensor::In encoded);
/// next = before + the decoded delta, in the numbers' own type.
void add_decoded(const EncodedSection& numbers, tensor::Out next, tensor::In before, tensor::In encoded);
[[nodiscard]] tensor::Extent extent_of_decoded(const EncodedSection& numbers, tensor::In encoded);

}  // namespace fedring::update
