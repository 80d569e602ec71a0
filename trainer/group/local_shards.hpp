// One rank's part of each copy of a sharded model: of the models that its site has downloaded, of the site's
// update, and of the frozen tensors. It lives on the protocol's thread.
#pragma once

#include <map>

#include "trainer/group/rank_links.hpp"
#include "trainer/model/local_model.hpp"
#include "update/store.hpp"

namespace fedring::trainer {

class LocalShards final : public RankMemory {
 public:
  /// The copy that is in the user's own frozen tensors.
  static constexpr CopyId frozen_copy{};

  /// `model` and `frozen` must outlive this object.
  LocalShards(channels::Loop& loop, const LocalModel& model, update::Store& frozen)
      : loop_(loop), layout_(model.formats.model), pool_(model.copies), frozen_(frozen) {}

  /// The buffer for a model that is being downloaded. It is made at the first call or write.
  tensor::Buffer room_for(CopyId copy);
  /// Throws ProtocolError if the copy has been dropped.
  [[nodiscard]] tensor::Buffer find(CopyId copy) const;
  /// Keeps the buffer of an update, in place of the last update's.
  void keep_update(CopyId copy, tensor::Buffer values);

  void read(CopyId copy, std::uint64_t offset, const tensor::Buffer& out, channels::Callback done) override;
  void write(CopyId copy, std::uint64_t offset, const tensor::Buffer& in, channels::Callback done) override;
  void copy(CopyId from, CopyId to, std::uint64_t offset, std::uint64_t bytes,
            channels::Callback done) override;
  void drop(CopyId copy) override { buffers_.erase(copy); }

 private:
  void require_within(CopyId copy, std::uint64_t offset, std::uint64_t bytes) const;

  channels::Loop& loop_;
  const update::ModelLayout& layout_;
  tensor::Pool pool_;
  update::Store& frozen_;
  std::map<CopyId, tensor::Buffer> buffers_;
  std::optional<CopyId> update_;
};

}  // namespace fedring::trainer
