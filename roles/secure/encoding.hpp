// How numbers become the whole numbers that masks can hide, and back. All parties and the collector work the
// same encoding out from the roster.
//
// A delta's word has 32 bits. Each site announces a power of two that bounds its numbers, and the scale is
// such that the weighted sum of those bounds is 2^30. So no number is ever clamped, and nobody chooses a
// range.
#pragma once

#include "roles/protocol/requests.hpp"
#include "roles/secure/terms.hpp"

namespace fedring::roles::secure {

/// The sum of honest sites' words is at most this large, give or take each site's rounding.
inline constexpr double largest_sum = 0x1p30;

/// The bounds that a site announces for a delta whose largest numbers are these.
Magnitudes bounds_of(const job::Job& job, const Magnitudes& largest);
/// Fills in the factors and the noise's deviation, for the site with that many samples.
Masking scaled(Masking masking, const job::Job& job, const Announcements& roster, std::uint64_t samples);
Unmasking unmasking_of(const job::Job& job, const Announcements& roster, std::vector<MaskKey> seeds);

using PooledMetrics = std::map<std::string, Counts>;

/// Why the metrics cannot be masked.
std::optional<std::string> fault_in_masked(const PooledMetrics& metrics);
/// The counts of each metric that a threshold of the roster's sites have.
Words words_of(const PooledMetrics& own, const Announcements& roster, std::size_t threshold);
/// Empty if the words are no such counts.
PooledMetrics metrics_in(const Words& sum, const Announcements& roster, std::size_t threshold);

// A number of `Run::sum` has 96 bits on each side of its point.

/// Why the arrays cannot be masked.
std::optional<std::string> fault_in_masked(const Arrays& arrays);
Words words_of(const Arrays& arrays);
/// Fills in the values of `shapes`. Returns false if there are not as many words as that takes.
bool read_words(const Words& sum, Arrays& shapes);

}  // namespace fedring::roles::secure
