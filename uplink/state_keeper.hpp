// Keeps what a restart must not lose in OUT/state/REALM/INDEX: the state of a trainer's program, and the
// residual of a compressed uplink. The keeper is called on the protocol's thread, and each kind of file has a
// worker thread.
//
// A commit waits until the operating system has the round's file, so a checkpoint is never ahead of a site
// whose process is killed. Flushing the file to the disk overlaps the rest of the round.
#pragma once

#include "channels/runtime/loop.hpp"
#include "uplink/state_files.hpp"

namespace fedring::uplink {

std::filesystem::path state_folder(const std::filesystem::path& out, const job::TrainerId& id);

class StateKeeper {
 public:
  /// A program's state. The first part is what the ring's members share. With streaming, the last is
  /// `StateStamp::weights`. A program without state has no parts.
  using Parts = std::vector<tensor::Buffer>;

  struct Start {
    Parts first;  ///< The program's state before it has trained.
    std::optional<roles::Round>
        unfinished;  ///< As `roles::trainer::unfinished_save`. That state is discarded.
    tensor::Pool residual_memory{0};
  };

  StateKeeper(channels::Loop& loop, const std::filesystem::path& out, const job::Job& job,
              const job::TrainerId& id, Start start, roles::trainer::Feed feed);

  /// The rounds after which the trainer has a program's state saved.
  static roles::trainer::SavedRounds saved_rounds(const std::filesystem::path& out, const job::TrainerId& id);

  void perform(const roles::trainer::Restore& restore);
  void perform(const roles::trainer::Retain& retain);
  /// Saves the residual, if there is one and it is that of a round's end, and then gives `encoded` to the
  /// machine.
  void save(const roles::ResidualVersion& version, roles::trainer::Encoded encoded);
  /// Saves the program's state after the round of `base_version`, and then gives `trained` to the machine. In
  /// `trained`, the state that the ring shares is replaced by that part of the file. So the state takes no
  /// memory unless a member needs it.
  void save(const roles::BaseVersion& base_version, Parts parts, roles::trainer::Trained trained);

 private:
  /// Files with the one thread that works on them, so that no commit waits for the flush of another kind.
  struct Store {
    StateFiles files;
    channels::WorkerThread worker;
  };

  void restore_state(const roles::trainer::Restore& restore, const Parts& first,
                     roles::trainer::Restored& restored);
  void restore_residual(const roles::trainer::Restore& restore, roles::trainer::Restored& restored);
  void flush(Store& store, roles::Round round) const;

  std::string id_;
  bool has_state_;
  bool has_residual_;
  bool flushes_each_;  // False for steps, which are so short that only checkpoints' states are flushed.
  bool is_streamed_;
  Parts first_;
  std::optional<roles::Round> unfinished_;  // Only the states' worker uses it.
  roles::trainer::Feed feed_;
  roles::BaseVersion base_version_;
  Store states_;
  Store residuals_;
};

}  // namespace fedring::uplink
