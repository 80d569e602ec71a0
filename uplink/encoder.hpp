// Carries out an `Encode`: it runs the job's stage over a ring's mean, off the loop, and has the next
// residual saved before the machine hears of the outcome. If the job has privacy, it only measures the mean,
// which the uplink then clips and masks as it sends it.
#pragma once

#include "update/stage.hpp"
#include "uplink/model_memory.hpp"
#include "uplink/state_keeper.hpp"

namespace fedring::uplink {

class Encoder {
 public:
  /// `loop` and `keeper` must outlive this object, and the loop's offloaded work must not.
  Encoder(channels::Loop& loop, const job::Job& job, const ModelMemory& memory, StateKeeper& keeper)
      : loop_(loop),
        keeper_(keeper),
        slicing_(memory.layout, update::cutting_of(job, 0, 1)),
        memory_(memory.deltas),
        measures_(job.privacy.is_on()) {}

  void perform(const roles::trainer::Encode& encode);
  /// Uninitialised memory for a residual. The job must have a stage.
  [[nodiscard]] roles::ResidualId make_residual();

 private:
  using Pass = std::function<void(const update::Slice&, tensor::In values)>;

  void measure(const roles::trainer::Encode& encode);
  /// Gives each slice of the fragment to `pass`, off the loop and in order.
  void run(const roles::trainer::Encode& encode, const Pass& pass, const channels::Callback& done);

  channels::Loop& loop_;
  StateKeeper& keeper_;
  update::Slicing slicing_;
  std::unique_ptr<const update::UpdateStage> stage_ = update::stage_for(slicing_);
  tensor::Pool memory_;
  bool measures_;
};

}  // namespace fedring::uplink
