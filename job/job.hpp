// A job as the user declared it, after validation. These are plain values, which any thread may read. The
// defaults here are the defaults of the job file. job/parse/parse.hpp reads that file.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "job/address.hpp"
#include "job/names.hpp"
#include "job/optimizers.hpp"

namespace fedring::job {

using Duration = std::chrono::microseconds;

/// If a thread that is due to run often has not run for longer than this, its process was suspended.
inline constexpr Duration longest_gap = std::chrono::milliseconds(500);

inline double in_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline constexpr std::size_t most_in_a_realm = 1024;
inline constexpr std::size_t most_trainers = 10'000;
inline constexpr std::size_t most_shards = 64;

/// What a ring reduces: each member's delta once a round, or its gradient at every step.
enum class Sync : std::uint8_t { weights, gradients };

enum class Backend : std::uint8_t { nccl, shm, tcp, hierarchical };

const char* name_of(Backend backend);

struct RingSettings {
  static constexpr std::uint64_t usual_bucket_bytes = std::uint64_t{25} << 20U;

  std::optional<Backend> backend;  ///< If empty, each view gets the best that its members allow.
  bool compressed = false;         ///< Gradients travel as bf16.
  std::optional<std::uint64_t> bucket_bytes;
  // TensorFlow's rules for packing gradients, which apply if `small_bytes` is set.
  std::uint64_t num_packs = 0;
  std::optional<std::uint64_t> small_bytes;
  std::uint64_t small_group = 10;
};

struct TrainerRole {
  std::string name;
  std::map<std::string, std::uint32_t> realms;  ///< The trainers expected in each.
  std::vector<std::string> command;             ///< Empty for the built-in trainer.
  std::optional<Sync> ring;                     ///< With no ring, each trainer commits by itself.
  RingSettings ring_settings;
  bool process_group = false;  ///< Each realm's trainers are the ranks of a process group of their own.
  std::string program;         ///< In place of `command`: the name of a program in each site's policy.

  [[nodiscard]] bool is_built_in() const { return command.empty() && program.empty(); }
};

/// Which evaluated model is the best.
struct BestRule {
  std::string metric;
  bool maximizes = false;
  std::optional<std::uint64_t> patience;  ///< The job ends after this many evaluations with no better model.
};

/// How many committers take part in a round: a number, or else a fraction of all committers.
struct Selector {
  std::optional<std::uint32_t> count;
  double fraction = 1;

  /// How many are selected. A fraction is rounded to the nearest whole number, and gives at least one.
  [[nodiscard]] std::size_t of(std::size_t committers) const;
};

/// How an aggregator combines a round's commits.
struct Rule {
  enum class Kind : std::uint8_t { mean, median, trimmed_mean, clip };

  Kind kind = Kind::mean;
  double fraction = 0.2;       ///< What `trimmed_mean` drops at each end.
  std::optional<double> norm;  ///< What `clip` cuts each delta down to. Empty for the round's median norm.

  /// How many of the values of so many commits are dropped at each end, by the median or the trimmed mean.
  [[nodiscard]] std::size_t trimmed_of(std::size_t commits) const {
    return kind == Kind::median ? (commits - 1) / 2
                                : static_cast<std::size_t>(fraction * static_cast<double>(commits));
  }
};

const char* name_of(Rule::Kind kind);

struct AggregatorRole {
  std::string name;
  std::set<std::string> realms;  ///< Each has a middle aggregator of this role. Empty for the root.
  ServerOptimizer optimizer;
  std::optional<Selector> select;
  Duration join_wait = std::chrono::seconds(60);
  std::optional<std::uint32_t> quorum;  ///< `Tier::quorum` has the default.
  double outlier_margin = 100;          ///< With 0 no commit is an outlier.
  std::optional<std::uint32_t> target;
  std::optional<Duration> deadline;
  std::uint32_t shards = 1;
  std::uint32_t keep_checkpoints = 3;
  bool asynchronous = false;
  std::uint64_t max_staleness = 0;                          ///< How many rounds a commit may be behind.
  std::uint64_t staging_bytes = std::uint64_t{192} << 20U;  ///< Further commits wait on disk.
  std::optional<BestRule> best;
  Rule rule;
  std::vector<std::string> command;  ///< A program that has a rule of its own, and runs the aggregator.

  /// Shard 0 has the role's own name.
  [[nodiscard]] std::string shard_name(std::uint64_t shard) const;
};

/// The settings of uplinks that carry gradients, which make a round one step.
struct Steps {
  enum class Schedule : std::uint8_t {
    automatic,  ///< As `priority`, except that no site may read provisional weights that give a commit away.
    priority,
    fifo,
  };

  Schedule schedule = Schedule::automatic;
  std::uint64_t slice_bytes = std::uint64_t{256} << 10U;
  bool waits_for_all = true;  ///< False if the job has backup workers or a deadline.

  bool operator==(const Steps&) const = default;
};

const char* name_of(Steps::Schedule schedule);

/// The uplink sends the model a fragment at a time, while training goes on. Fragments and steps count from 1.
struct Streaming {
  std::uint64_t steps = 1;  ///< In a round.
  std::uint64_t fragments = 1;
  std::uint64_t delay = 1;
  double mix = 0.5;  ///< The share of the local weights that a fragment keeps.

  /// The step after which the fragment's result is mixed in. For the last fragment, that is the round's last.
  [[nodiscard]] std::uint64_t mixed_after(std::uint64_t fragment) const {
    return fragment * steps / fragments;
  }
  [[nodiscard]] std::uint64_t sent_after(std::uint64_t fragment) const {
    return mixed_after(fragment) - delay;
  }
  bool operator==(const Streaming&) const = default;
};

/// How parameters are compressed, on all uplinks and in both directions.
enum class Compression : std::uint8_t { none, bf16, int8, int4, topk };

const char* name_of(Compression compression);

struct Mlp {
  std::uint32_t inputs = 0;
  std::vector<std::uint32_t> hidden;
  std::uint32_t classes = 0;
  std::vector<std::string> class_names;  ///< Empty if labels are class numbers.
};

struct Synthetic {
  std::uint32_t tensors = 1;
  std::uint64_t elements = 1000;
  Duration step{};
};

/// A CSV file, or IDX images with their labels. The paths may hold "{realm}" and "{index}".
struct Source {
  std::string samples;
  std::optional<std::string> idx_labels;
};

struct Split {
  std::optional<double> dirichlet_alpha;  ///< Without it, the split is IID.
};

struct Data {
  Source train;
  std::optional<Source> test;
  std::string label = "label";
  std::vector<std::string> features;  ///< Empty for every column but the label, as written.
  std::optional<Split> split;
};

struct Training {
  std::uint32_t epochs = 1;
  std::uint32_t batch = 64;
  bool shuffle = true;
  GradientOptimizer optimizer;
  std::optional<double> proximal_mu;  ///< FedProx.
};

/// Differential privacy for each site's whole delta.
struct SiteDp {
  double clip = 1;   ///< The largest L2 norm of a delta.
  double noise = 1;  ///< The deviation of the noise on the sum, as a multiple of `clip`.
  double delta = 1e-5;
  std::optional<double> max_epsilon;
};

/// From a sum of two, each site could work the other's part out.
inline constexpr std::uint32_t least_threshold = 3;
inline constexpr std::size_t most_secure_sites = 256;

struct Privacy {
  std::optional<std::uint32_t> threshold;  ///< Set for secure aggregation: the fewest sites in a sum.
  std::optional<SiteDp> site_dp;

  [[nodiscard]] bool is_on() const { return threshold || site_dp; }
};

struct Job {
  std::filesystem::path file;
  std::string name;
  std::uint64_t seed = 0;
  std::uint64_t rounds = 1;  ///< With 0, the trainers only evaluate `init`.
  std::optional<Broker> broker;
  Duration failure_timeout = std::chrono::seconds(10);
  Duration stall_timeout = std::chrono::minutes(30);
  Duration abandon_timeout = std::chrono::minutes(30);
  std::uint64_t checkpoint_every = 1;

  AggregatorRole aggregator;  ///< The root.
  std::vector<AggregatorRole> middles;
  std::vector<TrainerRole> trainers;
  std::optional<Steps> steps;
  std::optional<Streaming> streaming;
  Compression compression = Compression::none;
  /// The uplinks whose tensors go through the broker, each by its two roles in order of name.
  std::set<std::pair<std::string, std::string>> brokered;

  std::variant<std::monostate, Mlp, Synthetic> model;  ///< Monostate if every role brings its own program.
  std::optional<std::string> init;
  std::optional<Data> data;
  Training training;
  Privacy privacy;

  std::optional<std::string> federation;
  // These three are JSON objects.
  std::string params = "{}";
  std::string training_for_scripts = "{}";  ///< The keys of "training" that fedring does not apply itself.
  std::string text_for_sites;               ///< If `has_programs`: the job file, without any path.

  /// The name that the job's kits are issued for.
  [[nodiscard]] const std::string& federation_name() const { return federation ? *federation : name; }
  /// Whether agents at the sites start the trainers.
  [[nodiscard]] bool has_programs() const { return !trainers.empty() && !trainers.front().program.empty(); }
  /// Whether the sites can make the next model from a masked sum, so that the sum may be sent to them while
  /// it is still being added up. An optimiser with a state would need that state, and `select` may choose
  /// other sites for the next round.
  [[nodiscard]] bool sends_masked_sums() const {
    return privacy.threshold && std::holds_alternative<FedAvg>(aggregator.optimizer) && !aggregator.select;
  }
  /// 0 unless the job streams.
  [[nodiscard]] std::uint64_t fragments() const { return streaming ? streaming->fragments : 0; }
  /// The role that trains in `realm`, or null.
  [[nodiscard]] const TrainerRole* role_in(const std::string& realm) const;
  /// The trainers that the job expects, in order of realm and index.
  [[nodiscard]] std::vector<TrainerId> expected_trainers() const;
  [[nodiscard]] std::vector<std::string> realms() const;
  /// Where a path in the job file points.
  [[nodiscard]] std::filesystem::path locate(const std::string& path) const;
  /// Where a path points once the realm and index of `trainer` are put in for "{realm}" and "{index}".
  [[nodiscard]] std::filesystem::path locate(const std::string& path, const TrainerId& trainer) const;
};

}  // namespace fedring::job
