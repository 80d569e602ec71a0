#include "orchestrator/python.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "diagnostics/error.hpp"
#include "orchestrator/run/child.hpp"

namespace fedring::orchestrator {
namespace {

constexpr std::chrono::milliseconds import_poll_period(5);
constexpr int most_polls = 2000;

bool has_modules(const std::string& python, const std::string& library) {
  // Finding PyTorch is much quicker than importing it.
  const std::string probe =
      fmt::format("import fedring, importlib.util as u; fedring.join; u.find_spec('{}').origin", library);
  try {
    Child child({{python, "-c", probe}, "/dev/null"});
    for (int i = 0; i < most_polls && !child.exit_status(); ++i)
      std::this_thread::sleep_for(import_poll_period);
    return child.exit_status() && child.exit_status().value().clean();
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

// The Debian package is for the system's Python, which may not be the first on the PATH.
std::optional<std::string> find_python(const std::string& library, const std::filesystem::path& programs) {
  for (const std::string& python : {std::string(usual_python), (programs / usual_python).string()}) {
    if (has_modules(python, library)) return python;
  }
  return std::nullopt;
}

void become_module(const std::string& module, const std::string& library, std::vector<std::string> arguments,
                   const std::filesystem::path& programs) {
  const std::optional<std::string> python = find_python(library, programs);
  if (!python)
    throw InputError(
        fmt::format("{} needs the packages fedring and {}; install them with pip", usual_python, library));
  arguments.insert(arguments.begin(), {*python, "-m", module});
  std::vector<char*> words(arguments.size() + 1);
  std::ranges::transform(arguments, words.begin(), [](std::string& each) { return each.data(); });
  ::execvp(words.front(), words.data());
  throw InputError(fmt::format("cannot start {}: {}", *python, system_cause()));
}

void become_tracker(const Tracking& tracking, const std::filesystem::path& programs) {
  const bool is_mlflow = tracking.tensorboard.empty();
  const std::string& destination = is_mlflow ? tracking.mlflow : tracking.tensorboard;
  if (destination.empty()) throw InputError("fedring track: give --tensorboard DIR or --mlflow URI");
  const char* library = is_mlflow ? "mlflow" : "tensorboard";
  become_module("fedring._track", library,
                {tracking.out, library, destination, tracking.follow ? "follow" : "once"}, programs);
}

}  // namespace fedring::orchestrator
