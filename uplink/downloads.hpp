// Puts a model together from the shards' parts, on the protocol's thread. Only the newest version of the
// model is kept. The slices that have come outlast the connections, so a download that is cut short carries
// on over the next connections.
#pragma once

#include <optional>

#include "channels/framing/slice_link.hpp"
#include "roles/protocol/messages.hpp"
#include "uplink/cutting.hpp"
#include "uplink/download_observer.hpp"
#include "uplink/model_memory.hpp"

namespace fedring::uplink {

class Downloads {
 public:
  /// `observer` may be null. `observer`, `job` and `memory` must outlive this object.
  Downloads(const job::Job& job, ModelMemory& memory, DownloadObserver* observer, std::size_t shards);
  Downloads(Downloads&&) = delete;

  [[nodiscard]] std::size_t shards() const { return slicings_.size(); }
  [[nodiscard]] const tensor::Slicing& slicing(std::size_t shard) const { return slicings_.at(shard); }

  /// Prepares for the frozen tensors that the part names. Throws ProtocolError if the part is an encoded
  /// delta to a model that is not here.
  void expect(const roles::ModelPart& part);
  /// Begins to download the live tensors of the part's version, in place of any others.
  void begin_model(const roles::ModelPart& part);
  /// Says where an arriving slice is to be stored. Empty if the slice is not wanted. `completed` is called if
  /// the slice is the last of its download.
  std::optional<channels::SliceLink::Destination> land(std::size_t shard, std::uint64_t tag,
                                                       const tensor::Slice& slice, bool is_encoded,
                                                       const channels::Callback& completed);

  /// Whether the live tensors that were begun last are here, and so are the frozen tensors that the part
  /// names.
  [[nodiscard]] bool is_whole(const roles::ModelPart& part) const {
    return live_ && live_->whole() && memory_.frozen().hash == part.frozen;
  }
  /// Hands over the model, on the host. The download must be whole.
  tensor::Weights take(const roles::BaseVersion& base_version);
  /// Where uplinks are compressed, the hash of the last model that was taken, to which the next can come as
  /// an encoded delta. Otherwise 0.
  [[nodiscard]] std::uint64_t kept() const { return kept_.hash; }

  [[nodiscard]] std::vector<roles::Unfinished> unfinished(std::size_t shard) const;
  [[nodiscard]] std::uint64_t slices_moved() const;

 private:
  struct Download {
    std::uint64_t tag = 0;
    tensor::Buffer data;
    std::vector<tensor::Arrivals> by_shard;
    tensor::Buffer encoded;
    bool all_encoded = true;

    [[nodiscard]] bool whole() const { return std::ranges::all_of(by_shard, &tensor::Arrivals::whole); }
  };
  struct Kept {
    tensor::Buffer live;
    std::uint64_t hash = 0;
  };
  using Slices = std::span<const tensor::Slice> (tensor::Slicing::*)() const;

  [[nodiscard]] std::shared_ptr<Download> begin(std::uint64_t tag, tensor::Buffer data, Slices slices) const;
  void note_arrival(const tensor::Slice& slice);
  [[nodiscard]] std::uint64_t encoded_bytes() const;

  const job::Job& job_;
  ModelMemory& memory_;
  DownloadObserver* observer_;
  std::vector<tensor::Slicing> slicings_;
  std::shared_ptr<Download> live_;
  std::shared_ptr<Download> frozen_;
  Kept kept_;
  std::vector<std::uint64_t> missing_;  // With an observer: each live tensor's bytes still to come.
};

}  // namespace fedring::uplink
