#include "orchestrator/simulation/world/broker.hpp"

#include <utility>

namespace fedring::simulation {

Broker::Client::Client(Broker& broker, ProcessRef process, std::optional<roles::TrainerId> id,
                       std::optional<Publication> will, Handlers handlers)
    : broker_(broker),
      process_(std::move(process)),
      id_(std::move(id)),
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
  broker.sessions_.emplace(number, Session{std::move(far), this, id_});
  socket.send([&broker, number, will = will_] {
    Session& session = broker.sessions_.at(number);
    session.will = will;
    broker.subscribers_.emplace(session.id, number);
    session.socket.send([client = session.client] { client->handlers_.connection(client->up_ = true); });
  });
}

void Broker::Client::publish(Publication publication) const {
  if (up_)
    socket_.value().send(
        [&broker = broker_, publication = std::move(publication)] { broker.route(publication); });
}

void Broker::Client::withdraw_will() const {
  if (up_)
    socket_.value().send(
        [&broker = broker_, number = session_] { broker.sessions_.at(number).will.reset(); });
}

void Broker::stop(bool orderly) {
  for (const auto& [number, session] : sessions_) {
    if (orderly && session.will) route(*session.will);
  }
  process_->alive = false;
  sessions_.clear();
  subscribers_.clear();
}

void Broker::take_habit(Habit habit, Duration time, Duration longest_delay) {
  habits_[habit] = world_.now() + time;
  longest_delay_ = longest_delay;
}

void Broker::end_session(std::uint64_t number) {
  const auto session = sessions_.extract(number);
  std::erase_if(subscribers_, [number](const auto& entry) { return entry.second == number; });
  if (session.mapped().will) route(*session.mapped().will);
}

void Broker::route(const Publication& publication) {
  const auto* notify = std::get_if<roles::aggregator::Notify>(&publication);
  std::optional<roles::TrainerId> addressee = notify != nullptr ? notify->trainer : std::nullopt;
  if (const auto* heartbeat = std::get_if<roles::TrainerHeartbeat>(&publication)) {
    if (const job::Tier tier = job::Tier::above(job_, heartbeat->id); !tier.is_root()) addressee = tier.id();
  }
  const auto [first, last] = notify != nullptr && !addressee
                                 ? std::pair(subscribers_.begin(), subscribers_.end())
                                 : subscribers_.equal_range(addressee);
  const auto shared = std::make_shared<const Publication>(publication);
  const auto does = [this](Habit habit) { return world_.now() < habits_[habit] && world_.one_in(2); };
  for (auto each = first; each != last; ++each) {
    const std::uint64_t number = each->second;
    if (does(Habit::loses)) continue;
    const bool delayed = does(Habit::delays);
    if (!delayed) forward(number, shared);
    if (delayed || does(Habit::repeats)) {
      world_.after(world_.between({}, longest_delay_), process_,
                   [this, number, shared] { forward(number, shared); });
    }
  }
}

void Broker::forward(std::uint64_t number, const std::shared_ptr<const Publication>& publication) {
  const auto session = sessions_.find(number);
  if (session == sessions_.end()) return;
  session->second.socket.send(
      [client = session->second.client, publication] { client->handlers_.message(*publication); });
}

}  // namespace fedring::simulation
