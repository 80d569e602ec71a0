// What the aggregator's copy of the job decides for a program: its params, its training block and its rounds.
//
// A program may read these before it has a model to join with. So the process remembers them for each job,
// and the program's first round checks that they are still the aggregator's. Any thread may call this class.
#pragma once

#include "channels/runtime/loop.hpp"
#include "roles/protocol/requests.hpp"
#include "trainer/runtime/setup.hpp"

namespace fedring::trainer {

class ScriptConfig {
 public:
  /// `setup` must outlive this object.
  ScriptConfig(const Setup& setup, channels::Callback while_waiting)
      : setup_(setup), while_waiting_(std::move(while_waiting)) {}

  // These three ask the aggregator, unless the process has been told already.
  [[nodiscard]] std::string params() const;
  [[nodiscard]] std::string training() const;
  [[nodiscard]] std::uint64_t rounds() const;

  /// Takes up what an aggregator has said. Throws RunError if the program has read other values. Throws
  /// InputError if the role names a program, and the values are not those that the site has accepted.
  void take(const roles::RunConfig& config) const;
  /// Warnings of what this site's job file says in vain.
  [[nodiscard]] std::vector<std::string> differences_from(const roles::RunConfig& config) const;
  /// Warnings of what the aggregator's job file says in vain.
  [[nodiscard]] std::vector<std::string> unread() const;

 private:
  void ask_unless_known() const;

  const Setup& setup_;
  channels::Callback while_waiting_;
};

}  // namespace fedring::trainer
