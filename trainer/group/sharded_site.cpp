#include "trainer/group/sharded_site.hpp"

#include <cassert>
#include <utility>

#include "tensor/copy.hpp"
#include "tensor/files/file.hpp"
#include "update/update.hpp"

namespace fedring::trainer {
namespace {

using channels::Callback;
using tensor::Buffer;
using update::Sharding;

/// Keeps the names of updates apart from those of models.
constexpr std::uint64_t update_mark = std::uint64_t{1} << 63U;

/// Calls `done` once each callback that `add` has returned has been called. None may be called at once.
class Countdown {
 public:
  explicit Countdown(Callback done) : state_(std::make_shared<State>(State{std::move(done)})) {}

  Callback add() {
    ++state_->left;
    return [state = state_] {
      if (--state->left == 0) state->done();
    };
  }

 private:
  struct State {
    Callback done;
    std::size_t left = 0;
  };

  std::shared_ptr<State> state_;
};

/// The size of the range of a rank's buffer that has all of the pieces.
std::uint64_t span_of(const std::vector<Sharding::Piece>& pieces) {
  return pieces.back().local + pieces.back().bytes - pieces.front().local;
}

}  // namespace

class ShardedSite::Copy final : public update::ModelStore {
 public:
  Copy(ShardedSite& site, CopyId id) : site_(site), id_(id) {}

  [[nodiscard]] CopyId id() const { return id_; }
  void read(std::uint64_t offset, const Buffer& out, Done done) override {
    site_.gather(site_.group_.live(), id_, offset, out, std::move(done));
  }
  void write(std::uint64_t offset, const Buffer& in, Done done) override {
    site_.scatter(site_.group_.live(), id_, offset, in, std::move(done));
  }
  void copy(const ModelStore& other, std::uint64_t offset, std::uint64_t bytes, Done done) override {
    Countdown countdown(std::move(done));
    const Sharding& sharding = site_.group_.live();
    for (std::size_t rank = 0; rank < sharding.ranks(); ++rank) {
      const auto pieces = sharding.pieces_of(rank, Sharding::Role::holder, offset, bytes);
      if (pieces.empty()) continue;
      site_.links_.memory_of(rank).copy(dynamic_cast<const Copy&>(other).id_, id_, pieces.front().local,
                                        span_of(pieces), countdown.add());
    }
  }

 private:
  ShardedSite& site_;
  CopyId id_;
};

class ShardedSite::Frozen final : public uplink::FrozenStore {
 public:
  Frozen(ShardedSite& site, std::uint64_t digest) : site_(site) { begin_with(digest); }

  void read(std::uint64_t offset, const Buffer& out, Done done) override {
    site_.gather(site_.group_.frozen(), LocalShards::frozen_copy, offset, out, std::move(done));
  }

 private:
  void overwrite(std::uint64_t offset, const Buffer& in, Done done) override {
    site_.scatter(site_.group_.frozen(), LocalShards::frozen_copy, offset, in, std::move(done));
  }

  ShardedSite& site_;
};

ShardedSite::ShardedSite(channels::Loop& loop, const Group& group, LocalShards& own, RankLinks& links,
                         std::uint64_t frozen)
    : group_(group),
      own_(own),
      links_(links),
      frozen_(std::make_unique<Frozen>(*this, frozen)),
      timer_(loop) {
  if (group.rank() == 0) timer_.every(roles::tick_period, [this] { drop_unused(); });
}

ShardedSite::~ShardedSite() = default;

uplink::ModelMemory ShardedSite::memory(const update::ModelLayout& whole,
                                        const std::filesystem::path& folder) {
  const auto take_model = [this] {
    drop_unused();
    const CopyId id{++models_};
    return update::Model{.live = own_.room_for(id), .whole = track(id)};
  };
  return {whole, *frozen_, take_model, tensor::pool_of_files(folder)};
}

CopyId ShardedSite::copy_of(const update::Model& model) {
  return dynamic_cast<const Copy&>(*model.whole).id();
}

roles::UpdateId ShardedSite::share_update(std::uint64_t serial, const Buffer& values) {
  const CopyId id{serial | update_mark};
  own_.keep_update(id, values);
  return std::make_shared<update::Update>(
      update::Update{.values = values, .whole = group_.rank() == 0 ? track(id) : nullptr});
}

std::shared_ptr<ShardedSite::Copy> ShardedSite::track(CopyId id) {
  auto copy = std::make_shared<Copy>(*this, id);
  copies_[id] = copy;
  return copy;
}

void ShardedSite::drop_unused() {
  std::erase_if(copies_, [this](const auto& entry) {
    if (!entry.second.expired()) return false;
    for (std::size_t rank = 0; rank < group_.identity().size; ++rank)
      links_.memory_of(rank).drop(entry.first);
    return true;
  });
}

void ShardedSite::gather(const Sharding& sharding, CopyId copy, std::uint64_t offset, const Buffer& out,
                         Callback done) {
  assert(!out.empty() && out.size() <= channels::chunk_bytes);
  Countdown countdown(std::move(done));
  for (std::size_t rank = 0; rank < sharding.ranks(); ++rank) {
    const auto pieces = sharding.pieces_of(rank, Sharding::Role::owner, offset, out.size());
    if (pieces.empty()) continue;
    const Buffer packed = chunks_.take(channels::chunk_bytes).slice(0, span_of(pieces));
    links_.memory_of(rank).read(copy, pieces.front().local, packed, [=, next = countdown.add()] {
      for (const Sharding::Piece& piece : pieces) {
        tensor::copy(packed.bytes().subspan(piece.local - pieces.front().local, piece.bytes),
                     out.bytes().subspan(piece.offset - offset).begin());
      }
      next();
    });
  }
}

void ShardedSite::scatter(const Sharding& sharding, CopyId copy, std::uint64_t offset, const Buffer& in,
                          Callback done) {
  assert(!in.empty() && in.size() <= channels::chunk_bytes);
  Countdown countdown(std::move(done));
  for (std::size_t rank = 0; rank < sharding.ranks(); ++rank) {
    const auto pieces = sharding.pieces_of(rank, Sharding::Role::holder, offset, in.size());
    if (pieces.empty()) continue;
    const Buffer packed = chunks_.take(channels::chunk_bytes).slice(0, span_of(pieces));
    for (const Sharding::Piece& piece : pieces) {
      tensor::copy(in.bytes().subspan(piece.offset - offset, piece.bytes),
                   packed.bytes().subspan(piece.local - pieces.front().local).begin());
    }
    links_.memory_of(rank).write(copy, pieces.front().local, packed, countdown.add());
  }
}

}  // namespace fedring::trainer
