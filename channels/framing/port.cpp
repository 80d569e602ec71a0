#include "channels/framing/port.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "channels/stream/parallel_streams.hpp"
#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

constexpr std::size_t most_pending_connections = 256;
constexpr std::size_t longest_greeting = std::size_t{1} << 20U;
constexpr Duration longest_wait_for_greeting = std::chrono::seconds(30);

}  // namespace

void log_dropped(const std::string& peer, const std::string& cause) {
  constexpr std::uint64_t most_in_a_minute = 100;
  static thread_local Duration minute_ends{};
  static thread_local std::uint64_t dropped = 0;
  if (steady_time() > minute_ends) {
    if (dropped > most_in_a_minute) log::warning("dropped {} more connections", dropped - most_in_a_minute);
    minute_ends = steady_time() + std::chrono::minutes(1);
    dropped = 0;
  }
  if (++dropped <= most_in_a_minute) log::warning("dropped the connection with {}: {}", peer, cause);
}

Port::Port(Loop& loop, Options options, Greeted greeted)
    : loop_(loop),
      options_(std::move(options)),
      greeted_(std::move(greeted)),
      listener_(loop, options_.listen, options_.patience,
                [this](auto stream) { accept(std::move(stream)); }) {
  options_.network.require_safe_to_listen(listener_.address());
  if (options_.advertise) options_.network.require_safe_to_listen(address());
}

// A port on loopback may be there only for tunnels, or for a trainer that has no ring.
job::Address Port::address() const {
  const Network& network = options_.network;
  job::Address bound = listener_.address();
  if (const auto& told = options_.advertise)
    return network.as_certified({told->host, told->port != 0 ? told->port : bound.port}, false);
  if (job::is_loopback(bound.host) && !options_.is_dialled) return bound;
  if (bound.host != "0.0.0.0" && bound.host != "::") return network.as_certified(bound, false);
  return network.as_certified({host_facing(network.first_hop(network.broker().address)), bound.port}, true);
}

Duration Port::patience() const { return std::min(options_.patience, longest_wait_for_greeting); }

void Port::accept(std::shared_ptr<Stream> stream) {
  if (pending_.size() == most_pending_connections) make_room();
  await_greeting(options_.network.answer(loop_, std::move(stream), patience()));
}

Port::PendingConnections::iterator Port::await_greeting(std::shared_ptr<Stream> stream) {
  const auto connection =
      pending_.emplace(pending_.end(), loop_, Link(std::move(stream), {options_.job, 0, options_.shard}));
  connection->deadline.after(patience(), [this, connection] {
    reject(connection,
           connection->as_substream ? "its parallel streams were never completed" : "it said nothing");
  });
  connection->link.on_failure(
      [this, connection](const std::string& cause, bool) { reject(connection, cause); });
  connection->link.receive_message(
      [this, connection](const Frame& frame, const tensor::Buffer& message) {
        on_greeting(connection, frame, message.text());
      },
      longest_greeting);
  return connection;
}

// Idle connections must not use up the descriptors, nor crowd out a peer that is far away. So the host with
// the most pending connections loses its oldest. Waiting substreams are closed first, as their callers can do
// with fewer connections.
void Port::make_room() {
  const auto substream = std::ranges::find_if(
      pending_, [](const PendingConnection& each) { return each.as_substream.has_value(); });
  if (substream != pending_.end()) return reject(substream, "too many connections are waiting");
  std::map<std::string_view, std::size_t> from;
  for (const PendingConnection& each : pending_) ++from[each.link.peer().host];
  reject(std::ranges::max_element(pending_, {},
                                  [&](const PendingConnection& each) { return from[each.link.peer().host]; }),
         "too many connections are silent");
}

void Port::on_greeting(PendingConnections::iterator connection, const Frame& frame,
                       std::string_view message) {
  if (message.empty() && frame.transfer != 0) return on_substream_greeting(connection, frame);
  if (message.empty())
    return connection->link.send_message({}, [this, connection] { pending_.erase(connection); });
  Link link = std::move(connection->link);
  pending_.erase(connection);
  link.on_failure({});
  const std::string peer = link.peer().name;
  try {
    greeted_(std::move(link), frame, message);
  } catch (const ProtocolError& error) {
    log_dropped(peer, error.what());
  }
}

void Port::on_substream_greeting(PendingConnections::iterator connection, const Frame& frame) {
  if (connection->is_parallel) throw ProtocolError("parallel streams cannot be nested");
  if (frame.offset != 0)
    return connection->link.send_message({}, [connection, frame] { connection->as_substream = frame; });
  std::vector parts{connection};
  while (parts.size() < parallel_stream_count) {
    parts.push_back(std::ranges::find_if(pending_, [&](const PendingConnection& each) {
      return each.as_substream && each.as_substream->transfer == frame.transfer &&
             each.as_substream->offset == parts.size() &&
             each.link.peer().proven == connection->link.peer().proven;
    }));
    if (parts.back() == pending_.end()) throw ProtocolError("one of its parallel streams is missing");
  }
  Substreams substreams;
  for (const auto part : parts) {
    substreams.push_back(part->link.release());
    pending_.erase(part);
  }
  await_greeting(combine_streams(loop_, std::move(substreams), options_.patience))->is_parallel = true;
}

void Port::reject(PendingConnections::iterator connection, const std::string& cause) {
  log_dropped(connection->link.peer().name, cause);
  pending_.erase(connection);
}

}  // namespace fedring::channels
