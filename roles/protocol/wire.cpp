#include "roles/protocol/wire.hpp"

#include <fmt/core.h>

#include <array>

#include "diagnostics/error.hpp"
#include "roles/protocol/compressed_text.hpp"
#include "roles/protocol/json_codec.hpp"
#include "roles/protocol/packed_codec.hpp"

namespace fedring::job {
BOOST_DESCRIBE_ENUM(Backend, nccl, shm, tcp, hierarchical)
}  // namespace fedring::job

namespace fedring::roles {

BOOST_DESCRIBE_STRUCT(BaseVersion::Previous, (), (fragment, model_hash))
BOOST_DESCRIBE_STRUCT(BaseVersion, (), (round, model_hash, closing, run, fragment, previous))
BOOST_DESCRIBE_ENUM(LastFragment, unchanged, aggregated, outlier)
BOOST_DESCRIBE_STRUCT(Fingerprint, (), (steps, hash, is_current))
BOOST_DESCRIBE_ENUM(Counts::Kind, auc, average_precision, f1, macro_f1, confusion_matrix)
BOOST_DESCRIBE_STRUCT(Counts, (), (kind, gaps, counts))
BOOST_DESCRIBE_STRUCT(Evaluation, (Measurement), (pooled, undefined, trainers, was_run))
BOOST_DESCRIBE_STRUCT(Report, (),
                      (training, evaluation, finite, fingerprints, withdrawn, warnings, delta_hash, finishes))
BOOST_DESCRIBE_STRUCT(TrainerWarning, (), (trainer, text))
BOOST_DESCRIBE_STRUCT(Summary, (),
                      (shares, rejected, late, drifted, withdrawn, metrics, evaluation, realms,
                       metric_samples, warnings, finisher))

namespace secure {
BOOST_DESCRIBE_STRUCT(Description, (),
                      (name, realm, samples, bounds, metrics, content, has_taken_over, public_key))
BOOST_DESCRIBE_STRUCT(Announcement, (Description), (certificate, signature))
BOOST_DESCRIBE_ENUM(Step, announce, mask, unmask)
BOOST_DESCRIBE_STRUCT(Request, (), (step, attempt, roster, shares))
BOOST_DESCRIBE_STRUCT(Reply, (), (step, attempt, announcement, shares, words, refusal, is_lost))
BOOST_DESCRIBE_STRUCT(Unmasking, (), (factors, seeds, learning_rate))
}  // namespace secure

BOOST_DESCRIBE_STRUCT(RingFault, (), (view, peer, cause))
BOOST_DESCRIBE_STRUCT(GroupIdentity, (), (id, size, syncs_gradients, is_sharded))
BOOST_DESCRIBE_STRUCT(Capabilities, (), (host, gpu, tensors_on_gpu, nccl_fault, site, columns, group, config))
BOOST_DESCRIBE_ENUM(TrainerHeartbeat::State, alive, gathering, lost, left, declined)
BOOST_DESCRIBE_STRUCT(TrainerHeartbeat, (),
                      (id, incarnation, state, sequence, aggregator, view, address, training, tensors,
                       capabilities, nccl_id, fault, cause, below, able, past_sums))
BOOST_DESCRIBE_ENUM(JobOffer::State, training, waiting, stalled)
BOOST_DESCRIBE_STRUCT(JobOffer, (), (federation, state))
BOOST_DESCRIBE_ENUM(AggregatorHeartbeat::State, serving, gone, done, failed)
BOOST_DESCRIBE_STRUCT(AggregatorHeartbeat, (),
                      (incarnation, run, state, address, settings, failure_timeout, cause, realm, tls, offer))
BOOST_DESCRIBE_STRUCT(Member, (), (id, incarnation, address, host))
BOOST_DESCRIBE_STRUCT(View, (),
                      (aggregator, number, round, members, committer, backend, nccl_id, shards, joined))
BOOST_DESCRIBE_STRUCT(Handshake, (), (tensors, urgent))
BOOST_DESCRIBE_STRUCT(Ending, (), (run, round, rounds, settings, members, failure))
BOOST_DESCRIBE_ENUM(StopRequest::Kind, stop)
BOOST_DESCRIBE_STRUCT(StopRequest, (), (request))
BOOST_DESCRIBE_STRUCT(Refusal, (), (trainer, bad_input, cause))

BOOST_DESCRIBE_STRUCT(ConfigRequest, (), (wants_job_file))
BOOST_DESCRIBE_STRUCT(RunConfig, (), (aggregator, run, rounds, params, training, command_hash, job_file))
BOOST_DESCRIBE_STRUCT(SumRequest, (), (id, arrays, masked))
BOOST_DESCRIBE_ENUM(SumReply::State, wanted, masking, done, missed, refused)
BOOST_DESCRIBE_STRUCT(SumReply, (), (id, state, totals, trainers, own_hash, cause, step, run))
BOOST_DESCRIBE_ENUM(SiteNotReady::State, running, queued, exited, refused)
BOOST_DESCRIBE_STRUCT(SiteNotReady, (), (state, cause))

BOOST_DESCRIBE_STRUCT(Unfinished, (), (tag, slices))
BOOST_DESCRIBE_STRUCT(Hello, (), (id, incarnation, held, frozen, downloads, slices_moved, kept))
BOOST_DESCRIBE_STRUCT(DeltaBase, (), (model))
BOOST_DESCRIBE_STRUCT(RegisterShard, (), (shard, shards, incarnation, coordinator, settings, address, folder))
BOOST_DESCRIBE_STRUCT(Priorities, (), (of_tensors))
BOOST_DESCRIBE_STRUCT(InitialWeights, (), (frozen))
BOOST_DESCRIBE_STRUCT(BeginCommit, (), (base_version, serial, samples))
BOOST_DESCRIBE_STRUCT(Commit, (), (base_version, serial, summary, phases, bounds))
BOOST_DESCRIBE_STRUCT(RowUpdate, (), (serial))
BOOST_DESCRIBE_STRUCT(Query, (), (serial, base_version, since, partitions))
BOOST_DESCRIBE_STRUCT(Answer, (), (serial, current, partitions))
BOOST_DESCRIBE_STRUCT(HelloReply, (), (upload))
BOOST_DESCRIBE_ENUM(ModelPart::State, provisional, settled, held)
BOOST_DESCRIBE_STRUCT(ModelPart, (),
                      (candidate, base_version, frozen, state, delta_base, is_encrypted, key, unmasking,
                       fragment))
BOOST_DESCRIBE_STRUCT(InitialWeightsRequest, (), ())
BOOST_DESCRIBE_STRUCT(Open, (),
                      (base_version, view, released, committed, time_left, counted, continued, checkpoints,
                       last_eval, counted_fragment, last_fragment))
BOOST_DESCRIBE_STRUCT(Release, (), (round, checkpoints))
BOOST_DESCRIBE_STRUCT(Receipt, (), ())

BOOST_DESCRIBE_STRUCT(UploadId, (), (sender, incarnation, serial))
BOOST_DESCRIBE_STRUCT(Prepare, (), (candidate, tensors))
BOOST_DESCRIBE_STRUCT(Load, (), (candidate, initial_weights, checkpoint))
BOOST_DESCRIBE_STRUCT(Aggregate::Term, (), (upload, weight, share, stale, gives_arrays, samples))
BOOST_DESCRIBE_STRUCT(Aggregate, (), (candidate, terms, count, provisional, sends_ahead, unmasking))
BOOST_DESCRIBE_STRUCT(BeginRound, (), (candidate, base_version, frozen, by_invitation, under_way))
BOOST_DESCRIBE_STRUCT(Invite, (), (rings))
BOOST_DESCRIBE_STRUCT(Write, (), (finished, oldest_kept))
BOOST_DESCRIBE_ENUM(Exit::Outcome, done, failed, bad_input)
BOOST_DESCRIBE_STRUCT(Shutdown, (), (outcome, cause))
BOOST_DESCRIBE_STRUCT(UploadReceived, (events::Traffic),
                      (upload, round, finite, has_tensors, magnitudes, squares))
BOOST_DESCRIBE_STRUCT(ModelReady, (events::Traffic), (candidate, digests, magnitudes, finite))
BOOST_DESCRIBE_STRUCT(Written, (), (state_hash))
BOOST_DESCRIBE_STRUCT(ShardHeartbeat, (), ())
BOOST_DESCRIBE_STRUCT(FatalError, (), (cause))

BOOST_DESCRIBE_STRUCT(Offer, (),
                      (base_version, released, counted, checkpoints, last_eval, model_digest,
                       counted_fragment, last_fragment))
BOOST_DESCRIBE_STRUCT(Step, (), (count, view))
BOOST_DESCRIBE_STRUCT(ResidualVersion, (), (round, view, fragment))
BOOST_DESCRIBE_STRUCT(StateStamp, (), (round, steps, hash, bytes, fresh, weights))
BOOST_DESCRIBE_ENUM(TrainingStatus, ready, training, stepping, trained, excused)
BOOST_DESCRIBE_STRUCT(Gradient, (), (weight, samples, complete, filled, reduced, attempted_weight))
BOOST_DESCRIBE_STRUCT(Need, (), (since, partitions))
BOOST_DESCRIBE_STRUCT(RowStatus, (), (divided, owner_in, needs, delivery, gathered, applied))
BOOST_DESCRIBE_STRUCT(MemberState, (),
                      (offer, time_left, fetched, base_version, has_model, status, overdue, report, result,
                       gradient, applied, attempted, stepped, optimizer, residual, asks, row_status,
                       is_sharded))

BOOST_DESCRIBE_STRUCT(Roster::Realm, (), (trainers, committers, pending))
BOOST_DESCRIBE_STRUCT(Roster, (), (realms, waiting_for))
BOOST_DESCRIBE_ENUM(Dashboard::State, waiting, running, done, failed)
BOOST_DESCRIBE_STRUCT(Dashboard::RecentRound, (), (round, seconds, realms, trainers, metrics, note))
BOOST_DESCRIBE_STRUCT(Dashboard::Warning, (), (number, text))
BOOST_DESCRIBE_STRUCT(Dashboard, (Roster, events::Traffic),
                      (version, job, state, round, rounds, time, started, metrics, recent, warnings, eval,
                       seconds_left, cause, middles, stopping, metric_samples, stopped_by, privacy))

BOOST_DESCRIBE_STRUCT(Curve, (), (rounds, values))
BOOST_DESCRIBE_STRUCT(History::Metric, (), (overall, realms, pooled))
BOOST_DESCRIBE_STRUCT(History::TimedRound, (), (round, seconds, realms, absent))
BOOST_DESCRIBE_STRUCT(History::Incident, (), (time, round, event, who, text))
BOOST_DESCRIBE_STRUCT(History, (),
                      (version, job, training, evaluation, timeline, phase_totals, incidents, counts, bytes,
                       bytes_flat))

namespace {

using codec::Json;
using codec::require;

constexpr std::size_t longest_text = 1024;
constexpr double longest_phase_s = 1e9;

// The "type" of each alternative, in the variant's order.
constexpr auto types(const Notice& /*of*/) {
  return std::array{"heartbeat", "view", "refusal", "handshake", "ending", "run_config", "sum_reply"};
}
constexpr auto types(const Request& /*of*/) { return std::array{"config", "sum", "site_not_ready"}; }
constexpr auto types(const Upstream& /*of*/) {
  return std::array{"hello",        "register_shard", "priorities", "delta_base", "initial_weights",
                    "begin_commit", "commit",         "row_update", "query",      "secure_reply"};
}
constexpr auto types(const Downstream& /*of*/) {
  return std::array{"hello_reply", "model_part", "answer",  "initial_weights_request",
                    "open",        "release",    "receipt", "secure_request"};
}
constexpr auto types(const Order& /*of*/) {
  return std::array{"prepare", "load", "aggregate", "begin_round", "invite", "write", "shutdown"};
}
constexpr auto types(const ShardReport& /*of*/) {
  return std::array{"upload_received", "model_ready", "written", "heartbeat", "fatal_error"};
}

constexpr auto types(const events::Relayed& /*of*/) {
  return std::array{"join", "leave", "view", "rejected", "warning"};
}

bool is_address(const std::string& text) {
  try {
    return job::parse_address(text).port != 0;
  } catch (const InputError&) {
    return false;
  }
}

// What the machines and their drivers rely on, beyond the types.

void check(const TrainerHeartbeat& heartbeat) {
  require(heartbeat.state != TrainerHeartbeat::State::alive || is_address(heartbeat.address), "an address");
  require(!heartbeat.below || heartbeat.id.is_aggregator(), "a roster only from a middle aggregator");
  const auto& [host, gpu, on_gpu, fault, site, columns, group, config] =
      heartbeat.capabilities.value_or(Capabilities{});
  require(!config || job::bytes_of(*config) <= job::most_bytes_of_config, "a smaller configuration");
  require(!group || heartbeat.id.index < group->size, "an index that is a rank of its process group");
  for (const std::string* name : {&heartbeat.address, &heartbeat.nccl_id, &host, &gpu, &site})
    require(name->size() <= longest_text, "names of at most 1 KiB");
}

void check(const AggregatorHeartbeat& heartbeat) {
  require(heartbeat.state == AggregatorHeartbeat::State::gone || is_address(heartbeat.address), "an address");
  require(heartbeat.incarnation && heartbeat.failure_timeout > Duration{},
          "an incarnation and a failure timeout");
}

void check(const View& view) {
  require(view.members.empty() || view.committer.value < view.members.size(),
          "a committer among the members");
  require(std::ranges::all_of(view.members, is_address, &Member::address), "an address for each member");
  require((view.members.empty() || !view.shards.empty()) && view.shards.size() <= job::most_shards &&
              std::ranges::all_of(view.shards, is_address),
          "an address for each shard");
}

void check(const Handshake& handshake) {
  require(!handshake.tensors || !job::fault_in(*handshake.tensors), "a model's tensors");
}

void check(const RegisterShard& registration) { require(is_address(registration.address), "an address"); }

void check(const BeginCommit& begin_commit) {
  require(begin_commit.serial && begin_commit.samples > 0 && begin_commit.samples <= most_samples,
          "a serial and samples");
}

void check(const Measurement& measurement) {
  const Metrics& metrics = measurement.metrics;
  const auto is_short = [](const auto& entry) { return entry.first.size() <= longest_metric_name; };
  require(metrics.size() <= most_metrics && std::ranges::all_of(metrics, is_short),
          "metrics within the limits");
  if (!measurement.metric_samples) return;
  const auto is_a_metric = [&](const auto& entry) { return metrics.contains(entry.first); };
  require(std::ranges::all_of(*measurement.metric_samples, is_a_metric), "samples only for its metrics");
}

void check(const Evaluation& evaluation) {
  check(static_cast<const Measurement&>(evaluation));
  const auto is_short = [](const std::string& name) { return name.size() <= longest_metric_name; };
  const auto is_valid = [&](const auto& entry) { return is_short(entry.first) && entry.second.is_valid(); };
  require(evaluation.pooled.size() <= most_metrics && std::ranges::all_of(evaluation.pooled, is_valid),
          "pooled metrics within the limits");
  require(evaluation.undefined.size() <= most_metrics && std::ranges::all_of(evaluation.undefined, is_short),
          "metrics within the limits");
}

void check(const RunConfig& config) {
  std::ignore = codec::parse(config.params);
  std::ignore = codec::parse(config.training);
}

void check(const Magnitudes& bounds) {
  require(bounds.parameters >= 0 && bounds.buffers >= 0, "bounds that are not negative");
}

void check(const secure::Announcement& announcement) {
  constexpr std::size_t longest_certificate = 8192;
  check(announcement.bounds);
  require(announcement.samples <= most_samples * job::most_in_a_realm, "a sane number of samples");
  require(announcement.metrics.size() <= most_masked_metrics, "fewer pooled metrics");
  require(secure::pack(announcement).size() + announcement.signature.value.size() +
                  announcement.certificate.value.size() <=
              longest_certificate,
          "a shorter announcement");
}

void check(const secure::Request& request) {
  for (const secure::Announcement& each : request.roster) check(each);
}

void check(const secure::Reply& reply) {
  constexpr std::size_t longest_share = 128;
  if (reply.announcement) check(*reply.announcement);
  require(
      std::ranges::all_of(reply.shares, [](const Bytes& each) { return each.value.size() <= longest_share; }),
      "shorter shares");
  require(reply.refusal.value_or("").size() <= longest_text, "a shorter cause");
}

void check(const SumRequest& request) {
  if (request.masked) check(*request.masked);
  require(!request.arrays || !fault_in(*request.arrays), "arrays within the limits");
}

void check(const SumReply& reply) {
  require(!fault_in(reply.totals), "totals within the limits");
  require(reply.step.has_value() == (reply.state == SumReply::State::masking), "a step only for masking");
  if (reply.step) check(*reply.step);
}

void check(const Commit& commit) {
  require(static_cast<bool>(commit.serial), "a serial");
  check(commit.bounds.value_or(Magnitudes{}));
  const auto [download, train, allreduce, upload, wait] = commit.phases.value_or(Phases{});
  for (const double seconds : {download, train, allreduce})
    require(seconds >= 0 && seconds < longest_phase_s, "sane times");
  check(commit.summary.training());
  check(commit.summary.evaluation);
  for (const auto& [realm, evaluation] : commit.summary.realms) check(evaluation);
  const auto is_short = [](const TrainerWarning& each) { return each.text.size() <= longest_warning; };
  require(commit.summary.warnings.size() <= most_warnings * job::most_in_a_realm &&
              std::ranges::all_of(commit.summary.warnings, is_short),
          "warnings within the limits");
  require(commit.summary.evaluation.samples <= most_samples * job::most_trainers, "a sane number of samples");
}

void check(const ModelPart& part) {
  require(part.key.has_value() == (part.is_encrypted && part.state == ModelPart::State::settled),
          "a key with a settled part that is encrypted, and with no other part");
}

void check(const Prepare& prepare) { require(!job::fault_in(prepare.tensors), "a model's tensors"); }

void check(const Aggregate& aggregate) {
  require(!aggregate.terms.empty(), "something to aggregate");
  require(!aggregate.unmasking || aggregate.unmasking->seeds.size() == aggregate.terms.size(),
          "a seed for each term");
}

void check(const MemberState& member) {
  require(member.gradient.has_value() == (member.status == TrainingStatus::stepping),
          "a gradient from those that step");
  require(member.stepped.empty() || member.report, "a report with the steps");
  require(!member.gradient || (std::ranges::is_sorted(member.gradient->filled) &&
                               std::ranges::is_sorted(member.gradient->reduced)),
          "buckets in order");
  if (member.report) check(member.report->evaluation);
  if (member.result) check(member.result->evaluation);
}

void check(const auto& /*nothing more*/) {}

// Causes are passed on in events and on the dashboard, which must stay small.
void shorten(TrainerHeartbeat& heartbeat) {
  const auto clip = [](std::string& cause) { cause.resize(std::min(cause.size(), longest_text)); };
  clip(heartbeat.cause);
  if (heartbeat.fault) clip(heartbeat.fault->cause);
  if (heartbeat.capabilities && heartbeat.capabilities->nccl_fault) clip(*heartbeat.capabilities->nccl_fault);
}

void shorten(SiteNotReady& report) { report.cause.resize(std::min(report.cause.size(), longest_text)); }
void shorten(auto& /*nothing*/) {}

/// The other messages travel in frames, whose header has the protocol's version.
template <class Message>
constexpr bool states_protocol = std::is_same_v<Message, TrainerHeartbeat> ||
                                 std::is_same_v<Message, Notice> || std::is_same_v<Message, Request>;

/// These messages may have an entry for each tensor.
template <class Message>
constexpr bool is_compressed_if_long =
    states_protocol<Message> || std::is_same_v<Message, Order> || std::is_same_v<Message, Upstream>;

void check_protocol(const Json& json) {
  const auto version = json.find("protocol");
  if (version == json.end() || *version == job::protocol_version) return;
  require(version->is_number_unsigned(), "a version of the protocol");
  throw OtherProtocol(fmt::format("it speaks version {} of the protocol, not {}",
                                  version->get<std::uint64_t>(), job::protocol_version));
}

}  // namespace

template <class Message>
std::string encode(const Message& message) {
  Json json;
  if constexpr (codec::is_a<Message, std::variant>) {
    json = std::visit([](const auto& alternative) { return codec::write(alternative); }, message);
    json["type"] = types(message).at(message.index());
  } else {
    json = codec::write(message);
  }
  if constexpr (states_protocol<Message>) json["protocol"] = job::protocol_version;
  return is_compressed_if_long<Message> ? compress_if_long(codec::dump(json)) : codec::dump(json);
}

template <class Message>
Message decode(std::string_view text) {
  const Json json = is_compressed_if_long<Message> && is_compressed(text) ? codec::parse(decompress(text))
                                                                          : codec::parse(text);
  if constexpr (states_protocol<Message>) check_protocol(json);
  const auto fill = [&json](auto& target) {
    codec::read(json, target);
    check(std::as_const(target));
    shorten(target);
  };
  Message message;
  if constexpr (codec::is_a<Message, std::variant>) {
    const auto known = types(message);
    const auto type = json.find("type");
    const auto index = static_cast<std::size_t>(
        std::ranges::find_if(known, [&](const char* name) { return type != json.end() && *type == name; }) -
        known.begin());
    require(index < known.size(), "a known type of message");
    boost::mp11::mp_with_index<std::variant_size_v<Message>>(
        index, [&](auto i) { fill(message.template emplace<i>()); });
  } else {
    fill(message);
  }
  return message;
}

template <>
std::string encode(const MemberState& message) {
  std::string bytes;
  codec::pack(bytes, message);
  return bytes;
}

template <>
MemberState decode(std::string_view text) {
  MemberState member;
  codec::Unpacker(text).unpack(member);
  check(std::as_const(member));
  return member;
}

std::string secure::pack(const Description& description) {
  std::string bytes;
  codec::pack(bytes, description);
  return bytes;
}

template std::string encode(const TrainerHeartbeat&);
template std::string encode(const Notice&);
template std::string encode(const Upstream&);
template std::string encode(const Downstream&);
template std::string encode(const Order&);
template std::string encode(const ShardReport&);
template std::string encode(const Dashboard&);
template std::string encode(const History&);
template std::string encode(const StopRequest&);
template std::string encode(const Request&);
template std::string encode(const SiteStatus&);
template std::string encode(const events::Relayed&);
template events::Relayed decode(std::string_view);
template TrainerHeartbeat decode(std::string_view);
template Notice decode(std::string_view);
template Upstream decode(std::string_view);
template Downstream decode(std::string_view);
template Order decode(std::string_view);
template ShardReport decode(std::string_view);
template Dashboard decode(std::string_view);
template History decode(std::string_view);
template StopRequest decode(std::string_view);
template Request decode(std::string_view);
template SiteStatus decode(std::string_view);

}  // namespace fedring::roles
