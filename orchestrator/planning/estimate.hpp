// Estimates the share of its time that a site spends training, for a link, a model and the uplink's settings.
//
// A transfer's upload and download overlap, so it takes the time of the larger one, a tenth more, and two
// round trips. A plain round waits for one transfer of the whole model. Streaming cuts the model into equal
// *fragments* and sends one at a time. Training goes on for `delay` steps, and waits for the rest of the
// fragment's transfer.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace fedring::orchestrator::planning {

/// A setting hides the link if the site trains for at least this share of its time.
inline constexpr double wanted_share = 0.95;
inline constexpr std::uint64_t most_steps = 1'000'000;

struct Workload {
  double bytes_per_second = 0;  ///< In each direction.
  double round_trip_s = 0.1;
  double step_s = 0;
  std::uint64_t steps = 100;  ///< In a round.
  double parameters = 0;
  double parameter_bytes = 4;
};

struct Compression {
  std::string_view name;
  /// For each parameter, in the direction that carries more. Empty if parameters travel in their own type.
  std::optional<double> bytes;
};

/// The mildest comes first. `topk` uploads only 128 bytes for 4096 parameters, so its download decides.
inline constexpr std::array<Compression, 5> compressions{{{"none", std::nullopt},
                                                          {"bf16", 2.0},
                                                          {"int8", 260.0 / 256},
                                                          {"int4", 132.0 / 256},
                                                          {"topk", 644.0 / 4096}}};

struct Streaming {
  std::uint64_t steps = 0;
  std::uint64_t fragments = 0;
  std::uint64_t delay = 0;
};

struct Estimate {
  std::string_view compression;
  std::optional<Streaming> streaming;  ///< Empty for plain rounds.
  double transfer_s = 0;               ///< Of the model, or of one fragment.
  double share = 0;                    ///< Of the time, spent training.
};

Estimate plain_rounds(const Workload& workload, const Compression& compression);

/// Takes the shortest delay that covers a fragment's transfer and a fifth more, or else the longest allowed.
Estimate streaming_in(const Workload& workload, const Compression& compression, std::uint64_t fragments);

/// Chooses among 4 to 8 fragments. It takes fewer if a fragment's round trips would outlast its bytes, or if
/// the round is too short for a delay.
Estimate best_streaming(const Workload& workload, const Compression& compression);

/// The first compression that reaches `wanted_share`, in plain rounds if those suffice.
std::optional<Estimate> mildest_setting(const Workload& workload);

/// Streaming in the shortest round that reaches `wanted_share`, from the workload's steps up to `most_steps`.
std::optional<Estimate> with_longer_rounds(Workload workload, const Compression& compression);

}  // namespace fedring::orchestrator::planning
