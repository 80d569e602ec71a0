// Where a streaming site's time goes. Its transfers run beside its training, so a transfer counts only for as
// long as it holds the training up.
#pragma once

#include <utility>

#include "roles/protocol/summary.hpp"

namespace fedring::roles::trainer {

class HoldUps {
 public:
  void spend(Duration time, double Phases::* phase) {
    phases_.*phase += job::in_seconds(time);
    waited_ = phase == &Phases::wait ? waited_ + time : Duration{};
  }

  /// The machine hears of a download only when it is over, and has counted the time until then as waiting.
  void note_download(Duration time) { phases_.download += job::in_seconds(std::min(time, waited_)); }

  /// The phases since the round before ended. A round may be committed again, and then has the same.
  const Phases& of_round(const BaseVersion& end) {
    if (std::exchange(ended_, end) != end) of_ended_ = std::exchange(phases_, {});
    return of_ended_;
  }

 private:
  Phases phases_;
  Duration waited_{};  // Without a break, until now.
  BaseVersion ended_;
  Phases of_ended_;
};

}  // namespace fedring::roles::trainer
