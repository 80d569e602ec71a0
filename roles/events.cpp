#include "roles/events.hpp"

#include <fmt/core.h>

#include <array>

#include "roles/json_codec.hpp"

namespace fedring::roles::events {

BOOST_DESCRIBE_STRUCT(Start, (Traffic), (round, resumed))
BOOST_DESCRIBE_STRUCT(Restart, (), (round, shard, cause))
BOOST_DESCRIBE_STRUCT(CountedCommit, (), (realm, committer, trainers, samples, via, staleness))
BOOST_DESCRIBE_STRUCT(RoundEnd, (Traffic), (round, seconds, samples, commits, metrics, model_hash, note))
BOOST_DESCRIBE_STRUCT(Done, (Traffic), (round, model_hash))
BOOST_DESCRIBE_STRUCT(Failed, (), (round, cause))

std::string to_json(const Event& event, const std::string& job, double time) {
  constexpr std::array names{"join",    "leave", "view", "rejected", "start",
                             "restart", "round", "eval", "done",     "failed"};
  static_assert(names.size() == std::variant_size_v<Event>);
  codec::Json details = std::visit([](const auto& alternative) { return codec::write(alternative); }, event);
  const auto round = details.at("round").get<std::uint64_t>();
  details.erase("round");
  // The keys that every event has come first, where a person skimming the log looks for them.
  return fmt::format(R"({{"event":"{}","job":{},"round":{},"time":{:.6f},"version":{},{})",
                     names.at(event.index()), codec::dump(job), round, time, format_version,
                     codec::dump(details).substr(1));
}

std::optional<std::string> warning_in(const Event& event) {
  constexpr std::size_t longest = 1000;  // A cause may come from a peer.
  if (const auto* leave = std::get_if<Leave>(&event)) {
    return fmt::format("{} is out: {:.{}}", leave->trainer.text(), leave->cause, longest);
  }
  if (const auto* rejected = std::get_if<Rejected>(&event)) {
    return fmt::format("rejected {}: {:.{}}", rejected->trainer.text(), rejected->cause, longest);
  }
  if (const auto* restart = std::get_if<Restart>(&event)) {
    return fmt::format("going back to the last checkpoint, as {} is lost: {}", restart->shard,
                       restart->cause);
  }
  return std::nullopt;
}

std::optional<Heading> heading_of(std::string_view line) {
  try {
    const codec::Json json = codec::parse(line);
    Heading heading;
    codec::read(json.value("event", codec::Json()), heading.event);
    codec::read(json.value("round", codec::Json()), heading.round);
    return heading;
  } catch (const Garbled&) {
    return std::nullopt;
  }
}

std::string hash_text(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace fedring::roles::events
