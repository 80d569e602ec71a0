// What a site asks of the root aggregator outside the rounds, and the replies. Both go through the broker, so
// a trainer can ask before it has a ring or an uplink. A site repeats its request at each of the root's
// heartbeats until it has the reply, so a lost message or a restart does no harm.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "roles/protocol/secure.hpp"

namespace fedring::roles {

struct ConfigRequest {
  bool wants_job_file = false;
};

/// What the aggregator's copy of the job decides for the scripts.
struct RunConfig {
  Incarnation aggregator;
  RunId run;
  std::uint64_t rounds = 0;
  // These two are JSON objects.
  std::string params = "{}";
  std::string training = "{}";
  std::uint64_t command_hash = 0;  ///< Of the command of the trainer's role. The command stays at the hub.
  std::optional<std::string> job_file;
};

/// The same on every platform.
std::uint64_t hash_of_command(const std::vector<std::string>& command);

/// In one sum.
inline constexpr std::size_t most_summed_numbers = std::size_t{1} << 17U;
inline constexpr std::size_t most_summed_arrays = 256;
/// Up to here a double holds every whole number.
inline constexpr double largest_exact_integer = 0x1p53;

struct Array {
  std::vector<std::uint64_t> shape;  ///< Empty for a single number.
  std::vector<double> values;
  bool is_integer = false;
};
using Arrays = std::map<std::string, Array>;

/// Why the arrays cannot be summed.
std::optional<std::string> fault_in(const Arrays& arrays);
/// How the names or the shapes differ, worded as "`one` has ..., and `other` has ...".
std::optional<std::string> difference(const Arrays& ones, const std::string& one, const Arrays& others,
                                      const std::string& other);
std::uint64_t hash_of(const Arrays& arrays);

/// Trainers make their calls in the same order, so a sum is known by its place among its round's sums.
struct SumId {
  Round round;  ///< None before the loop over the rounds.
  std::uint64_t model_hash = 0;
  std::uint64_t number = 0;  ///< From 0.

  bool operator==(const SumId&) const = default;
};

/// A trainer first asks without its arrays, which then leave the site only if the sum still wants them.
struct SumRequest {
  SumId id;
  std::optional<Arrays> arrays;  ///< Under secure aggregation, these have only zeros.
  std::optional<secure::Reply> masked;
};

struct SumReply {
  enum class State : std::uint8_t {
    wanted,   ///< The trainer is to send its arrays.
    masking,  ///< The trainer is to answer `step`.
    done,
    missed,  ///< The sum was never made, and its round is not open.
    refused,
  };

  SumId id;
  State state = State::wanted;
  Arrays totals;
  std::vector<TrainerId> trainers;
  std::optional<std::uint64_t> own_hash;  ///< Of the arrays that this trainer has added, if it has.
  std::string cause;
  std::optional<secure::Request> step;
  RunId run;  ///< With `step`.
};

/// From an agent that is running no trainer of the job, or whose job has no quorum.
struct SiteNotReady {
  enum class State : std::uint8_t {
    running,
    queued,  ///< The site will take part once another job has ended.
    exited,  ///< Its trainers have exited with status 0.
    refused,
  };

  State state = State::refused;
  std::string cause;

  bool operator==(const SiteNotReady&) const = default;
};

using Request = std::variant<ConfigRequest, SumRequest, SiteNotReady>;

/// An agent's heartbeat, for viewers. The members' names are JSON keys of `fedring status`.
struct SiteStatus {
  std::vector<std::string> programs;
  std::vector<std::string> running;  ///< Jobs, by name.
  std::vector<std::string> queued;
  std::uint64_t max_jobs = 0;
};

}  // namespace fedring::roles
