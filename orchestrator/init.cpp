#include "orchestrator/init.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "diagnostics/error.hpp"
#include "orchestrator/plan_output.hpp"
#include "orchestrator/python.hpp"
#include "starter_texts.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;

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
