// Finds the Python that has fedring's package, and runs the commands whose libraries are Python's.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fedring::orchestrator {

inline constexpr std::string_view usual_python = "python3";

/// A Python that has both fedring and `library`. `programs` is the folder of this executable.
std::optional<std::string> find_python(const std::string& library, const std::filesystem::path& programs);

/// Replaces this process with a module that needs `library`. Throws InputError.
[[noreturn]] void become_module(const std::string& module, const std::string& library,
                                std::vector<std::string> arguments, const std::filesystem::path& programs);

struct Tracking {
  std::string out;
  std::string tensorboard;  ///< A folder, or empty for MLflow.
  std::string mlflow;
  bool follow = false;
};

/// `fedring track`. Throws InputError.
[[noreturn]] void become_tracker(const Tracking& tracking, const std::filesystem::path& programs);

}  // namespace fedring::orchestrator
