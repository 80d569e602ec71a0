#include "orchestrator/simulation/processes/simulated_shard.hpp"

#include <bit>
#include <numeric>
#include <utility>

#include "channels/framing/slice_link.hpp"

namespace fedring::simulation {

using namespace roles::aggregator;

SimulatedShard::SimulatedShard(Environment& env, ProcessRef process, std::size_t index,
                               roles::Incarnation coordinator, Handlers handlers, bool is_middle)
    : env_(env),
      process_(std::move(process)),
      index_(index),
      coordinator_(coordinator),
      handlers_(std::move(handlers)),
      is_middle_(is_middle),
      slicing_(env.model.slicings(is_middle ? 1 : env.job.aggregator.shards).at(index)),
      address_(fmt::format("{}:{}", process_->name, env.new_incarnation().value)) {
  env.shards[address_] = this;
}

void SimulatedShard::close() {
  closed_ = true;
  env_.shards.erase(address_);
  links_.clear();
}

SimulatedShard::LinkId SimulatedShard::accept(Socket socket, std::function<void(const Downward&)> hear) {
  const LinkId link = last_link_ = last_link_.next();
  socket.on_close([this, link] {
    hang_up(link);
    if (handlers_.coordinator) handlers_.coordinator(LinkLost{link});
  });
  links_.emplace(link, Connection{std::make_unique<SimulatedLink>(env_, process_, std::move(socket),
                                                                  slicing_.live().size()),
                                  std::move(hear)});
  return link;
}

void SimulatedShard::perform(const Command& command) {
  if (command.link) return say(command.link, command.order);
  env_.world.after({}, process_, [this, order = command.order] { obey(order); });
}

void SimulatedShard::say(LinkId link, const Downward& message) {
  if (const auto found = links_.find(link); found != links_.end())
    found->second.link->say([hear = found->second.hear, message] { hear(message); });
}

void SimulatedShard::hang_up(LinkId link) {
  links_.erase(link);
  dispatcher_.lose(link);
}

void SimulatedShard::hear(LinkId link, const roles::Upstream& message) {
  if (const auto* hello = std::get_if<roles::Hello>(&message)) {
    roles::Hello& committer = links_.at(link).hello = *hello;
    say(link, uploads_.greet(committer));
    if (handlers_.coordinator) handlers_.coordinator(Received{link, committer});
    if (links_.contains(link)) perform(dispatcher_.greet(link, *hello));
    return;
  }
  if (const auto* base = std::get_if<roles::DeltaBase>(&message)) return dispatcher_.hear(link, *base);
  if (const auto announced = roles::upload_announced_by(message)) expect(links_.at(link).hello, *announced);
  if (handlers_.coordinator && roles::shard::concerns_coordinator(message))
    handlers_.coordinator(Received{link, message});
}

void SimulatedShard::hear(LinkId link, const roles::ShardReport& report) const {
  handlers_.coordinator(Reported{link, report});
}

SimulatedShard::Tensors SimulatedShard::allocate(const roles::UploadId& id) const {
  return {id.serial ? roles::Arrivals::of_fragment(slicing_.live(), uploads_.base_version().fragment)
                    : roles::Arrivals(slicing_.live().size())};
}

void SimulatedShard::expect(const roles::Hello& sender, const roles::AnnouncedUpload& announced) {
  uploads_.expect(sender, announced);
  if (const auto upload = uploads_.find({sender.id, sender.incarnation, announced.serial}))
    upload->tensors.base_version = announced.base_version;
}

// NaN shows only in the second slice, so the first may have been aggregated and sent on.
void SimulatedShard::land(LinkId link, roles::CommitSerial serial, std::size_t index, const Symbol& update) {
  const roles::Hello& sender = links_.at(link).hello;
  const Uploads::Shared upload = uploads_.find({sender.id, sender.incarnation, serial});
  if (!upload) return;
  std::optional<Symbol>& symbol = upload->tensors.symbol;
  if (!symbol) symbol = update;
  require(symbol->bits == update.bits, "{} sent two results under one serial", sender.id.text());
  if (upload->tensors.arrivals.has(index)) return;
  if (index % SlicedModel::tensors == 1) upload->finite = update.finite;
  uploads_.arrive(*upload, index);
  if (upload->tensors.is_whole())
    env_.world.note(process_->name, "has the whole upload of {}", sender.id.text());
  aggregate_what_is_due();
}

void SimulatedShard::obey(const roles::Order& order) {
  if (closed_) return;
  std::visit([this](const auto& alternative) { on(alternative); }, order);
  perform(dispatcher_.obey(order));
}

void SimulatedShard::on(const roles::Load& load) {
  terms_.clear();
  Model& next = models_.next = {load.candidate};
  const std::uint64_t first =
      load.initial_weights ? uploads_.find(*load.initial_weights)->tensors.symbol.value().bits : 1;
  if (load.parent_model) {
    next.slices = load.parent_model->live;
  } else if (load.checkpoint) {
    next.slices = env_.saved_parts.at(index_).slices;
  } else {
    next.slices = env_.memory.take(env_.model.layout().live.bytes());
    for (const update::Slice& slice : slicing_.live())
      set_word(next.slices, slice.offset, mix(first, slice.offset));
  }
  next.ready.resize(slicing_.live().size());
  std::iota(next.ready.begin(), next.ready.end(), 0);
  const Duration time = load.parent_model ? Duration{} : env_.world.between({}, env_.pace() / 15);
  env_.world.after(time, process_, [this, first, candidate = load.candidate] {
    if (!closed_ && models_.next.candidate == candidate) report_model(handle_on<update::Update>({first}));
  });
}

void SimulatedShard::on(const roles::Aggregate& aggregate) {
  models_.next = {aggregate.candidate, env_.memory.take(env_.model.layout().live.bytes())};
  models_.next.is_masked = env_.job.privacy.threshold && !aggregate.unmasking;
  if (env_.job.streaming)
    models_.next.delta = {{}, uploads_.base_version().model_hash, uploads_.base_version().fragment};
  require(!aggregate.unmasking || (aggregate.candidate == order_.candidate && terms_.empty()),
          "a sum was to be unmasked before it was made");
  order_ = aggregate;
  terms_ = uploads_.take_terms(aggregate);
  is_aggregating_ = false;
  aggregate_what_is_due();
}

void SimulatedShard::aggregate_what_is_due() {
  const std::optional<std::size_t> due =
      terms_.empty() || is_aggregating_ ? std::nullopt : uploads_.take_due();
  if (!due) return;
  is_aggregating_ = true;
  const Duration time = env_.world.between({}, env_.pace() / 50 / slicing_.live().size());
  env_.world.after(time, process_, [this, index = *due, candidate = order_.candidate] {
    if (closed_ || models_.next.candidate != candidate) return;
    is_aggregating_ = false;
    aggregate(index);
    aggregate_what_is_due();
  });
}

void SimulatedShard::aggregate(std::size_t index) {
  const roles::BaseVersion& base_version = uploads_.base_version();
  const bool has_tensors = !slicing_.of_fragment(base_version.fragment).empty();
  const bool is_kept = slicing_[index].fragment != base_version.fragment;
  Model& next = models_.next;
  const bool is_last = next.ready.size() + 1 == slicing_.live().size();
  std::vector<WeightedSymbol> terms;
  Symbol mean{.origin = base_version.model_hash};
  for (const Uploads::Shared& upload : terms_) {
    require(upload->tensors.arrivals.has(index), "a slice was aggregated before it had come");
    if (!has_tensors || (is_kept && !is_last)) break;
    const Symbol& update = upload->tensors.symbol.value();
    terms.push_back({update, order_.terms[terms.size()].weight, upload->tensors.base_version});
    mean.bits = mix(mix(mean.bits, update.bits), std::bit_cast<std::uint64_t>(terms.back().weight));
    mean.samples.insert(update.samples.begin(), update.samples.end());
  }
  const std::uint64_t offset = slicing_[index].offset;
  const std::uint64_t before = word_at(models_.open.slices, offset);
  set_word(next.slices, offset, is_kept ? before : mix(mix(before, order_.count), mean.bits));
  next.ready.push_back(index);
  for (const LinkId link : dispatcher_.receivers_of(next.candidate)) send(link, next, index);
  if (!is_last) return;

  terms_.clear();
  if (!next.is_masked) {
    env_.check(&Checker::shard_aggregates, is_middle_ ? roles::CandidateVersion{} : next.candidate,
               uploads_.base_version(), terms);
  }
  report_model(handle_on<update::Update>(mean));
}

void SimulatedShard::report_model(const roles::UpdateId& update) {
  handlers_.report(roles::ModelReady{
      .candidate = models_.next.candidate, .digests = {bits_of(models_.next)}, .update = update});
}

std::uint64_t SimulatedShard::bits_of(const Model& model) const {
  std::uint64_t bits = 0;
  for (const update::Slice& slice : slicing_.live()) bits += word_at(model.slices, slice.offset);
  return bits;
}

void SimulatedShard::on(const roles::BeginRound& order) {
  terms_.clear();
  uploads_.begin_round(order);
  if (!models_.begin_round(order) && env_.job.streaming)
    models_.open.delta = {.base = order.base_version.model_hash};
}

void SimulatedShard::on(const roles::Write& write) {
  World& world = env_.world;
  world.after(world.between({}, env_.pace() / (env_.job.steps ? 1 : 15)), process_,
              [this, write, part = Environment::Part{models_.open.slices, bits_of(models_.open)}] {
                env_.drafts[{coordinator_, write.finished}][index_] = part;
                if (!closed_) handlers_.report(roles::Written{});
              });
}

void SimulatedShard::perform(const roles::shard::Dispatcher::Actions& actions) {
  for (const auto& action : actions) {
    if (const auto* order = std::get_if<roles::shard::SendModel>(&action)) {
      serve(*order);
    } else if (const auto* withdraw = std::get_if<roles::shard::Withdraw>(&action)) {
      links_.at(withdraw->link).link->withdraw(withdraw->candidate.value);
    } else {
      hang_up(std::get<HangUp>(action).link);
    }
  }
}

void SimulatedShard::serve(const roles::shard::SendModel& order) {
  Connection& connection = links_.at(order.link);
  const Model& model = models_.of(order.part.candidate);
  roles::ModelPart part = order.part;
  if (order.kept == model.delta.base)
    std::tie(part.delta_base, part.fragment) = std::pair(model.delta.base, model.delta.fragment);
  say(order.link, part);
  env_.check(&Checker::shard_sends, index_, connection.hello.id, order);
  if (!order.with_slices) return;
  connection.key = order.key;
  connection.has_base = part.delta_base != 0;
  if (order.superseded) connection.link->withdraw(order.superseded.value);
  for (const std::size_t index : model.ready) {
    if (index >= order.skipped) send(order.link, model, index);
  }
}

void SimulatedShard::send(LinkId link, const Model& model, std::size_t index) {
  const Connection& connection = links_.at(link);
  if (connection.has_base && slicing_[index].fragment != model.delta.fragment) return;
  const std::uint64_t offset = slicing_[index].offset;
  ModelSlice slice{model.candidate, index, word_at(model.slices, offset), model.is_masked};
  if (model.is_masked) slice.word -= word_at(models_.open.slices, offset);
  const std::span word = std::as_writable_bytes(std::span(&slice.word, 1));
  if (connection.key) channels::cipher_for(*connection.key, slicing_[index], false).apply(word, word);
  connection.link->send(model.candidate.value, [hear = connection.hear, slice] { hear(slice); });
}

}  // namespace fedring::simulation
