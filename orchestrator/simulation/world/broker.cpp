#include "orchestrator/simulation/world/broker.hpp"

#include <algorithm>
#include <utility>

namespace fedring::simulation {
namespace {

/// In the filter, a "+" stands for one level of the topic.
bool matches(std::string_view filter, std::string_view topic) {
  for (const char letter : filter) {
    if (letter != '+' && !topic.starts_with(letter)) return false;
    topic.remove_prefix(letter == '+' ? std::min(topic.find('/'), topic.size()) : 1);
  }
  return topic.empty();
}

}  // namespace

Broker::Client::Client(Broker& broker, ProcessRef process, roles::Subscriptions subscriptions,
                       std::optional<Publication> will, Handlers handlers)
    : broker_(broker),
      process_(std::move(process)),
      subscriptions_(std::move(subscriptions)),
      will_(std::move(will)),
      handlers_(std::move(handlers)) {
  dial();
}

void Broker::Client::dial() {
  auto [near, far] = broker_.network_.connect(process_, broker_.process_);
  const Socket& socket = socket_.emplace(std::move(near));
  socket.on_close([this] {
    socket_.reset();
    broker_.world_.after(broker_.world_.between({}, roles::reconnect_time / 2), process_, [this] { dial(); });
    if (std::exchange(up_, false)) handlers_.connection(false);
  });
  if (!broker_.process_->alive) return;

  Broker& broker = broker_;
  const std::uint64_t number = session_ = ++broker.last_session_;
  far.on_close([&broker, number] { broker.end_session(number); });
  broker.sessions_.emplace(number, Session{std::move(far), this});
  socket.send([&broker, number, subscriptions = subscriptions_, will = will_] {
    Session& session = broker.sessions_.at(number);
    session.subscriptions = subscriptions;
    session.will = will;
    broker.subscribers_.clear();
    session.socket.send([client = session.client] { client->handlers_.connection(client->up_ = true); });
  });
}

void Broker::Client::publish(Publication publication) const {
  if (!up_) return;
  socket_.value().send([&broker = broker_, shared = std::make_shared<const Publication>(
                                               std::move(publication))] { broker.route(shared); });
}

void Broker::Client::withdraw_will() const {
  if (up_)
    socket_.value().send(
        [&broker = broker_, number = session_] { broker.sessions_.at(number).will.reset(); });
}

void Broker::stop(bool orderly) {
  for (const auto& [number, session] : sessions_) {
    if (orderly && session.will) route(std::make_shared<const Publication>(*session.will));
  }
  process_->alive = false;
  sessions_.clear();
  subscribers_.clear();
}

void Broker::mistreat(Mistreatment how, Duration time, Duration longest_delay) {
  mistreats_until_[how] = world_.now() + time;
  longest_delay_ = longest_delay;
}

void Broker::end_session(std::uint64_t number) {
  const auto session = sessions_.extract(number);
  subscribers_.clear();
  if (const auto& will = session.mapped().will) route(std::make_shared<const Publication>(*will));
}

const std::vector<std::uint64_t>& Broker::subscribers_of(const std::string& topic) {
  const auto [entry, is_new] = subscribers_.try_emplace(topic);
  if (!is_new) return entry->second;
  for (const auto& [number, session] : sessions_) {
    if (std::ranges::any_of(session.subscriptions,
                            [&](const std::string& filter) { return matches(filter, topic); }))
      entry->second.push_back(number);
  }
  return entry->second;
}

void Broker::route(const std::shared_ptr<const Publication>& publication) {
  const auto does = [this](Mistreatment how) {
    return world_.now() < mistreats_until_[how] && world_.one_in(2);
  };
  for (const std::uint64_t number : subscribers_of(publication->topic)) {
    if (does(Mistreatment::loses)) continue;
    const bool is_delayed = does(Mistreatment::delays);
    if (!is_delayed) forward(number, publication);
    if (is_delayed || does(Mistreatment::repeats))
      world_.after(world_.between({}, longest_delay_), process_,
                   [this, number, publication] { forward(number, publication); });
  }
}

void Broker::forward(std::uint64_t number, const std::shared_ptr<const Publication>& publication) {
  const auto session = sessions_.find(number);
  if (session == sessions_.end()) return;
  session->second.socket.send(
      [client = session->second.client, publication] { client->handlers_.message(*publication); });
}

}  // namespace fedring::simulation
