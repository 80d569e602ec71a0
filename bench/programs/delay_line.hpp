// A cable that takes time, for kernels without netem: two TAP interfaces, and a thread that hands each frame
// from one to the other once it is due.
#pragma once

#include <array>
#include <string>
#include <thread>

#include "channels/collective/doorbell.hpp"

namespace fedring::bench {

class DelayLine {
 public:
  /// Makes both interfaces in this thread's network namespace. Throws RunError.
  DelayLine(const std::string& one, const std::string& other, channels::Duration each_way);

 private:
  void carry(const std::stop_token& stop, channels::Duration each_way) const;

  std::array<channels::Descriptor, 2> ends_;
  std::jthread thread_;
};

}  // namespace fedring::bench
