// Finds the Python that has fedring's package, for `fedring init` and `fedring track`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fedring::orchestrator {

inline constexpr std::string_view usual_python = "python3";

/// A Python that has both fedring and `library`. `programs` is the folder of this executable.
std::optional<std::string> find_python(const std::string& library, const std::filesystem::path& programs);

struct Tracking {
  std::string out;
  std::string tensorboard;  ///< A folder, or empty for MLflow.
  std::string mlflow;
  bool follow = false;
};

/// `fedring track`: replaces this process with the module fedring._track, since the trackers' libraries are
/// Python's. Throws InputError.
[[noreturn]] void become_tracker(const Tracking& tracking, const std::filesystem::path& programs);

}  // namespace fedring::orchestrator
