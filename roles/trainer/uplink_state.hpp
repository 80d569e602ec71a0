// The rules by which a committer's connections, one to each shard, become the one uplink that its machine
// sees.
//
//   Dialling      Shard 0 is dialled once all other shards have replied. So a committer that the coordinator
//                 hears from has reached every shard.
//   Uploading     There is one upload at a time. A Commit that follows its BeginCommit does not send the
//                 tensors again. After a new dial, only what a shard lacks is sent.
//   Downloading   Only the newest candidate version is downloaded. The slices that have come outlast the
//                 connections.
//   Delivering    The coordinator's messages reach the machine in order. An Open waits until its model is
//                 here, and so does every message after the Open.
#pragma once

#include <deque>
#include <functional>
#include <utility>

#include "roles/protocol/messages.hpp"

namespace fedring::roles::trainer {

class UplinkState {
 public:
  /// What the driver has to do about a message, before it asks for the next delivery.
  enum class Effect : std::uint8_t {
    none,
    dial_coordinator,
    begin_download,  ///< Of the version that this ModelPart names, in place of any other.
    abandon_upload,
    finish_upload,
  };

  struct Delivery {
    enum class Kind : std::uint8_t {
      message,
      open_with_model,  ///< The driver hands the downloaded model over with the Open.
      /// Only some shards think that the committer holds the model. New connections settle the matter.
      reconnect,
    };
    Kind kind = Kind::message;
    Downstream message;
    Time opened_at{};  ///< When the last Open came.
  };

  /// Begins new connections to `shards` shards.
  void dial(std::size_t shards);
  /// The connections have ended.
  void disconnect();
  /// The shards to dial at once.
  [[nodiscard]] std::vector<std::size_t> first_shards() const;
  [[nodiscard]] bool has_replied(std::size_t shard) const { return shards_.at(shard).reply.has_value(); }
  /// Adds the slices of unfinished uploads that the shards have told of to the hello's count.
  void count_uploaded(Hello& hello) const;

  /// The serial of the upload on these connections, if there is one.
  [[nodiscard]] std::optional<CommitSerial> upload() const { return upload_; }
  /// How many leading slices of that upload the shard has from an earlier connection.
  [[nodiscard]] std::uint64_t slices_there(std::size_t shard) const;
  /// For a message that is being sent. Returns whether its tensors are to be sent, in place of any other
  /// upload.
  bool begin_upload(const AnnouncedUpload& announced) {
    return std::exchange(upload_, announced.serial) != announced.serial;
  }

  /// Throws ProtocolError if the shard may not send this message now.
  Effect hear(std::size_t shard, const Downstream& message, Time now);
  /// `is_downloaded` says whether all shards' slices of the version that is being downloaded have come.
  std::optional<Delivery> next_delivery(const std::function<bool(const ModelPart&)>& is_downloaded);

 private:
  struct Shard {
    std::optional<HelloReply> reply;
    std::optional<ModelPart> part;  // The last part that was not provisional.
  };

  Effect hear_part(Shard& shard, const ModelPart& part);
  /// Empty if the round's model is not here yet.
  [[nodiscard]] std::optional<Delivery::Kind> delivery_of(
      const Open& open, const std::function<bool(const ModelPart&)>& is_downloaded) const;

  std::vector<Shard> shards_;
  std::optional<CommitSerial> upload_;
  CandidateVersion download_;
  std::deque<Downstream> waiting_;
  Time opened_at_{};
};

}  // namespace fedring::roles::trainer
