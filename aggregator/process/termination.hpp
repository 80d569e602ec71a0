// Notices SIGINT, SIGTERM and SIGHUP across a process's incarnations. An incarnation that is already ending
// takes no note of a signal, and the next one would then run on.
#pragma once

#include <optional>
#include <string>

#include "channels/runtime/loop.hpp"

namespace fedring::aggregator {

class Termination {
 public:
  Termination() {
    loop_.on_termination([this](const char* signal) { signal_ = signal; });
  }
  Termination(Termination&&) = delete;

  /// The name of a signal that has come since this object was made, if any.
  std::optional<std::string> signal() {
    timer_.after(std::chrono::milliseconds(1), [this] { loop_.post([this] { loop_.stop(); }); });
    loop_.run();
    return signal_;
  }

 private:
  channels::Loop loop_;
  channels::Timer timer_{loop_};
  std::optional<std::string> signal_;
};

}  // namespace fedring::aggregator
