#include "orchestrator/init.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "diagnostics/error.hpp"
#include "orchestrator/plan_output.hpp"
#include "orchestrator/run/child.hpp"
#include "starter_texts.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view usual_python = "python3";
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

/// The Debian package is for the system's Python, which may not be the first on the PATH.
std::optional<std::string> find_python(const std::string& library, const fs::path& programs) {
  for (const std::string& python : {std::string(usual_python), (programs / usual_python).string()}) {
    if (has_modules(python, library)) return python;
  }
  return std::nullopt;
}

void write(const fs::path& path, std::string_view text) {
  tensor::File(path, tensor::File::Mode::replace).write(0, std::as_bytes(std::span(text)));
}

}  // namespace

void write_starter(const fs::path& folder, bool for_torch, const fs::path& programs) {
  const fs::path job = (folder / "job.json").lexically_normal();
  const fs::path script = (folder / "train.py").lexically_normal();
  std::error_code error;
  for (const fs::path& path : {job, script}) {
    if (fs::exists(fs::symlink_status(path, error)))
      throw InputError(fmt::format("{}: it exists already; move it, or name another folder", path.string()));
  }
  tensor::make_folder(folder);

  const std::string library = for_torch ? "torch" : "numpy";
  const std::optional<std::string> python = find_python(library, programs);
  std::string text(starter::job);
  const std::string usual = nlohmann::json(usual_python).dump();
  if (python) text.replace(text.find(usual), usual.size(), nlohmann::json(*python).dump());
  write(job, text);
  write(script, for_torch ? starter::torch_script : starter::numpy_script);

  fmt::print("wrote {} and {}\n", job.string(), script.string());
  if (!python)
    fmt::print("{} needs the packages fedring and {}; install them with pip\n", usual_python, library);
  fmt::print("to train 2 realms of 2 trainers on this machine: fedring run {}\n", shell_word(job.string()));
}

}  // namespace fedring::orchestrator
