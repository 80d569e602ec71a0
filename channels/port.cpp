#include "channels/port.hpp"

#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

/// Idle strangers must not use up the descriptors. A real peer speaks at once, so the oldest is the one to
/// go.
constexpr std::size_t most_strangers = 256;

}  // namespace

void log_dropped(const std::string& peer, const std::string& cause) {
  log::warning("dropped the connection with {}: {}", peer, cause);
}

Port::Port(Loop& loop, const Options& options, Greeted greeted)
    : loop_(loop),
      options_(options),
      greeted_(std::move(greeted)),
      listener_(loop, options.listen, options.patience, [this](auto stream) { accept(std::move(stream)); }) {}

job::Address Port::address(const job::Address& broker) const {
  job::Address bound = listener_.address();
  if (bound.host == "0.0.0.0" || bound.host == "::") bound.host = host_facing(broker);
  return bound;
}

void Port::accept(std::shared_ptr<Stream> stream) {
  if (strangers_.size() == most_strangers) turn_away(strangers_.begin(), "too many connections are silent");
  const auto stranger =
      strangers_.emplace(strangers_.end(), loop_, Link(std::move(stream), {options_.job, 0, options_.shard}));
  stranger->deadline.after(options_.patience, [this, stranger] { turn_away(stranger, "it said nothing"); });
  stranger->link.on_failure([this, stranger](const std::string& cause, bool) { turn_away(stranger, cause); });
  stranger->link.receive_message([this, stranger](const Frame& frame, const tensor::Buffer& message) {
    Link link = std::move(stranger->link);
    strangers_.erase(stranger);
    link.on_failure({});
    const std::string peer = link.peer();
    try {
      greeted_(std::move(link), frame, message.text());
    } catch (const Garbled& error) {
      log_dropped(peer, error.what());
    }
  });
}

void Port::turn_away(Strangers::iterator stranger, const std::string& cause) {
  log_dropped(stranger->link.peer(), cause);
  strangers_.erase(stranger);
}

}  // namespace fedring::channels
