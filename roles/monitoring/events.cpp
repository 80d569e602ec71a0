#include "roles/monitoring/events.hpp"

#include <fmt/core.h>

#include <array>

#include "diagnostics/wording.hpp"
#include "roles/protocol/json_codec.hpp"

namespace fedring::roles::events {

BOOST_DESCRIBE_STRUCT(Start, (Traffic), (round, resumed, rounds, params, settings))
BOOST_DESCRIBE_STRUCT(Restart, (), (round, shard, cause))
BOOST_DESCRIBE_STRUCT(CountedCommit, (),
                      (realm, committer, trainers, samples, via, staleness, metrics, phases, metric_samples))
BOOST_DESCRIBE_STRUCT(Fragment, (), (shares, note))
BOOST_DESCRIBE_STRUCT(RoundEnd, (Traffic),
                      (round, seconds, samples, commits, metrics, model_hash, note, bytes_flat,
                       metric_samples, privacy, fragments))
BOOST_DESCRIBE_STRUCT(Stopping, (), (round, by, trainer))
BOOST_DESCRIBE_STRUCT(Sum, (), (round, number, names, trainers))
BOOST_DESCRIBE_STRUCT(Done, (Traffic), (round, model_hash, participation, best_round))
BOOST_DESCRIBE_STRUCT(Failed, (), (round, cause))

namespace {

constexpr std::array<std::string_view, 13> names{"join",    "leave",   "view", "rejected", "start",
                                                 "restart", "round",   "eval", "stopping", "done",
                                                 "failed",  "warning", "sum"};
static_assert(names.size() == std::variant_size_v<Event>);

constexpr std::size_t longest_line = std::size_t{256} << 20U;

/// Throws ProtocolError.
Logged from_json(std::string_view line) {
  const codec::Json json = codec::parse(line);
  Logged logged;
  std::string name;
  codec::read(json.value("event", codec::Json()), name);
  codec::read(json.value("job", codec::Json()), logged.job);
  codec::read(json.value("time", codec::Json()), logged.time);
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  codec::require(index < names.size() && json.value("version", codec::Json()) == format_version,
                 "a known event");
  boost::mp11::mp_with_index<names.size()>(index,
                                           [&](auto i) { codec::read(json, logged.event.emplace<i>()); });
  return logged;
}

}  // namespace

std::string name_of(const Event& event) { return std::string(names.at(event.index())); }

std::string Coverage::text() const { return (pooled ? "pooled over " : "mean of ") + counted(sites, "site"); }

std::string Coverage::text_with_names() const {
  return realms ? (pooled ? "pooled over " : "mean of ") + printable(listing(*realms)) : text();
}

std::string text_of(StoppedBy by) {
  return std::array{"an operator has stopped it", "a script has finished it", "its patience has run out",
                    "another round would pass its max_epsilon"}
      .at(static_cast<std::size_t>(by));
}

std::vector<Logged> LineReader::read(std::string_view piece) {
  std::vector<Logged> found;
  for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos;
       piece.remove_prefix(end + 1)) {
    try {
      found.push_back(from_json(rest_.append(piece.substr(0, end))));
    } catch (const ProtocolError&) {
      ++unreadable_;
    }
    rest_.clear();
  }
  if (rest_.size() < longest_line) rest_.append(piece);
  return found;
}

std::string to_json(const Event& event, const std::string& job, double time) {
  codec::Json details = std::visit([](const auto& alternative) { return codec::write(alternative); }, event);
  const auto round = details.at("round").get<std::uint64_t>();
  details.erase("round");
  const std::string rest = codec::dump(details).substr(1);
  // The keys that every event has come first, where a person skimming the log looks for them.
  return fmt::format(R"({{"event":"{}","job":{},"round":{},"time":{:.6f},"version":{}{}{})", name_of(event),
                     codec::dump(job), round, time, format_version, details.empty() ? "" : ",", rest);
}

std::optional<std::string> warning_in(const Event& event) {
  constexpr std::size_t longest = 1000;  // A cause may come from a peer.
  if (const auto* leave = std::get_if<Leave>(&event)) {
    return fmt::format("{} is out: {:.{}}", leave->trainer.text(), leave->cause, longest);
  }
  if (const auto* rejected = std::get_if<Rejected>(&event)) {
    return fmt::format("rejected {}: {:.{}}", rejected->trainer.text(), rejected->cause, longest);
  }
  if (const auto* warning = std::get_if<Warning>(&event))
    return fmt::format("{}: {:.{}}", warning->trainer.text(), warning->cause, longest);
  if (const auto* restart = std::get_if<Restart>(&event)) {
    return fmt::format("going back to the last checkpoint, as {} is lost: {}", restart->shard,
                       restart->cause);
  }
  return std::nullopt;
}

std::optional<std::string> absences_in(const Done& done) {
  std::multimap<std::uint64_t, std::string> rarest_first;
  for (const auto& [realm, rounds] : done.participation.value_or(RoundsByRealm{}))
    rarest_first.emplace(rounds, realm);
  if (rarest_first.empty() || rarest_first.begin()->first == done.round.value) return std::nullopt;
  std::vector<std::string> counts;
  counts.reserve(rarest_first.size());
  for (const auto& [rounds, realm] : rarest_first) counts.push_back(fmt::format("{} in {}", realm, rounds));
  return fmt::format("not every realm took part in all {}: {}", counted(done.round.value, "round"),
                     listing(counts));
}

std::string nothing_trained(Round last, bool has_ended_early) {
  if (has_ended_early) {
    return fmt::format(
        "nothing was trained, as the job had already ended after round {0}; to train, pass --from-round {0} "
        "or "
        "another --out",
        last.value);
  }
  return fmt::format(
      "nothing was trained, as the job had already finished its {}; to train, raise rounds or pass another "
      "--out",
      counted(last.value, "round"));
}

std::optional<Heading> heading_of(std::string_view line) {
  try {
    const codec::Json json = codec::parse(line);
    Heading heading;
    codec::read(json.value("event", codec::Json()), heading.event);
    codec::read(json.value("round", codec::Json()), heading.round);
    return heading;
  } catch (const ProtocolError&) {
    return std::nullopt;
  }
}

std::string hash_text(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace fedring::roles::events
