// Puts a model together from the shards' slices, on the protocol's thread. Only the newest version of the
// model is kept, and a slice of any other version is dropped. The slices that have come outlast the
// connections, so a download that is cut short carries on over the next connections.
//
// With streaming, only one fragment comes, and the other slices are taken over from the last model.
// An encrypted slice waits until its shard has sent the key, and a slice of a masked sum until its shard has
// sent the seeds.
#pragma once

#include <atomic>
#include <optional>

#include "channels/framing/slice_link.hpp"
#include "roles/protocol/arrivals.hpp"
#include "roles/protocol/messages.hpp"
#include "uplink/assembly.hpp"
#include "uplink/download_observer.hpp"

namespace fedring::uplink {

class Downloads {
 public:
  struct Handlers {
    channels::Callback completed;  ///< The live or the frozen tensors have become whole.
    Assembly::Offload offload;
    DownloadObserver* observer = nullptr;  ///< If there is one, it must outlive this object.
    /// As `add_unmasked` in uplink/masking.hpp. Without it, the aggregator is not offered a base for masked
    /// sums.
    void (*add_unmasked)(const roles::secure::Unmasking&, const tensor::Section&, tensor::Out next,
                         tensor::In before) = nullptr;
    /// A slice from that shard has proved malformed once decrypted. All live slices are forgotten, so the
    /// connections must end.
    std::function<void(std::size_t shard, const std::string& cause)> refused;
  };

  /// `slicings` are by shard.
  Downloads(std::vector<update::Slicing> slicings, ModelMemory memory, Handlers handlers);
  Downloads(Downloads&&) = delete;

  [[nodiscard]] std::size_t shards() const { return slicings_.size(); }
  [[nodiscard]] const update::Slicing& slicing(std::size_t shard) const { return slicings_.at(shard); }

  /// Prepares for the frozen tensors that the part names. Throws ProtocolError if the part is an encoded
  /// delta to a model that is not here.
  void expect(const roles::ModelPart& part);
  /// Begins to download the live tensors of the part's version, in place of any others.
  void begin_model(const roles::ModelPart& part);
  /// Offers a model that this process has got by another way as the base of the next download.
  void start_from(const roles::BaseVersion& base_version, const update::Model& model);
  /// For each part that a shard sends, after any `begin_model` for that part.
  void note_part(std::size_t shard, const roles::ModelPart& part);
  /// Forgets which frozen slices have come.
  void forget_frozen() { frozen_.reset(); }
  /// Says where an arriving slice is to be stored. Empty if the slice is not wanted.
  std::optional<channels::SliceLink::Destination> land(std::size_t shard, std::uint64_t tag,
                                                       const update::Slice& slice, bool is_encoded);

  /// Whether the live tensors that were begun last are here, and so are the frozen tensors that the part
  /// names.
  [[nodiscard]] bool is_whole(const roles::ModelPart& part) const {
    return live_ && live_->is_whole() && memory_.frozen.digest() == part.frozen;
  }
  /// Hands over the model. The download must be whole.
  roles::ModelId take(const roles::BaseVersion& base_version);
  /// The hash of the last model that was taken, if the next can come as a change to it. Otherwise 0.
  [[nodiscard]] std::uint64_t kept() const { return kept_.hash; }

  /// For a download that is whole. Under secure aggregation, this is a hash of its slices that nobody can
  /// forge, and of the frozen tensors' digest.
  [[nodiscard]] roles::Bytes secure_digest() const;

  /// Fills in what a shard needs to know in order to send only what is missing here.
  void describe(std::size_t shard, roles::Hello& hello) const;

 private:
  /// One shard's part of a download.
  struct Part {
    roles::Arrivals arrivals;
    bool is_encrypted = false;
    Assembly::Reveal reveal;  // Once the key or the seeds have come.
    std::vector<Assembly::Arrival> set_aside;
    std::shared_ptr<std::vector<roles::Bytes>> digests;  // Of each slice, under secure aggregation.
    // The worker thread sets this, since an exception from there would end the loop.
    std::shared_ptr<std::atomic<bool>> is_malformed = std::make_shared<std::atomic<bool>>();
  };
  struct Download {
    std::uint64_t tag = 0;
    std::vector<Part> by_shard;
    std::size_t unfinished = 0;  // How many slices cannot be read yet.
    update::Model model;
    std::unique_ptr<Assembly> assembly;
    tensor::Buffer encoded;
    bool all_encoded = true;

    [[nodiscard]] bool is_whole() const { return unfinished == 0; }
  };
  struct Kept {
    update::Model model;
    std::uint64_t hash = 0;
    std::vector<std::shared_ptr<std::vector<roles::Bytes>>> digests;  // By shard.
  };
  using Slices = std::span<const update::Slice> (update::Slicing::*)() const;

  [[nodiscard]] std::shared_ptr<Download> begin(std::uint64_t tag, Slices slices) const;
  std::optional<channels::SliceLink::Destination> land_frozen(std::size_t shard, const update::Slice& slice);
  void store(Part& part, const Assembly::Arrival& arrival, const channels::Callback& next);
  void reveal(Part& part);
  void keep_other_fragments(std::uint64_t fragment);
  /// Begins the download anew if a shard's slice was malformed, and returns whether one was.
  bool restart_if_malformed();
  /// Returns a callback for when the slices can be read. It does nothing once the download has been replaced.
  channels::Callback finishing(std::vector<update::Slice> slices);

  std::vector<update::Slicing> slicings_;
  ModelMemory memory_;
  Handlers handlers_;
  std::uint64_t encoded_bytes_ = 0;  // Of a whole encoded delta, or 0 if no slice is compressed.
  bool is_secure_ = false;           // Uploads are masked.
  bool is_streamed_ = false;
  bool keeps_base_ = false;
  std::shared_ptr<Download> live_;
  std::shared_ptr<Download> frozen_;
  Kept kept_;
  std::vector<std::uint64_t> missing_;  // With an observer: each live tensor's bytes still to come.
  channels::CancellationGuard alive_;
};

}  // namespace fedring::uplink
