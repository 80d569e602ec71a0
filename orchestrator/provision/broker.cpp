#include "orchestrator/provision/broker.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "diagnostics/error.hpp"
#include "job/text.hpp"
#include "orchestrator/provision/broker_settings.hpp"
#include "tensor/files/file.hpp"
#include "trust/kit.hpp"
#include "trust/pem.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;

/// The name of the in-memory file that holds the settings of `fedring broker`. An open file of this name
/// identifies the kit's broker process.
std::string memory_file_name(const fs::path& kit) {
  return fmt::format("fedring-broker-{:x}", hash_value(weakly_canonical(absolute(kit) / settings_file)));
}

bool are_settings_of(const fs::path& kit, const fs::path& process, const fs::path& argument) {
  std::error_code is_no_file;
  const fs::path held_open = read_symlink(process / "fd" / argument.filename(), is_no_file);
  return held_open.string().starts_with("/memfd:" + memory_file_name(kit)) ||
         equivalent(process / "cwd" / argument, kit / settings_file, is_no_file);
}

// The pid file alone proves nothing: it outlasts a broker that was killed, and the folder may be shared with
// another machine.
std::optional<pid_t> running_broker(const fs::path& kit) {
  pid_t pid = 0;
  std::ifstream(kit / pid_file) >> pid;
  const fs::path process = fmt::format("/proc/{}", pid);
  std::ifstream arguments(process / "cmdline");
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    if (are_settings_of(kit, process, argument)) return pid;
  }
  return std::nullopt;
}

std::string saved_settings(const fs::path& folder, const trust::Kit& kit) {
  const fs::path file = folder / settings_file;
  if (!exists(file)) return broker_settings(listening_address(kit.broker), folder);
  const std::string bytes = trust::read_text(file);
  try {
    std::string text = job::decode_text(bytes);
    if (!has_listener(text))  // Mosquitto would listen on another port, without TLS.
      throw InputError("it has no listener; add one, or remove the file to get the default settings");
    return text;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace

// Distributions put Mosquitto in sbin, which only root has on its PATH.
std::string mosquitto_program() {
  for (const fs::path& folder : {fs::read_symlink("/proc/self/exe").parent_path(),
                                 fs::path("/usr/local/sbin"), fs::path("/usr/sbin")}) {
    if (::access((folder / "mosquitto").c_str(), X_OK) == 0) return folder / "mosquitto";
  }
  return "mosquitto";
}

// The kit may be read-only, and Mosquitto reads its settings again at each SIGHUP. So the settings go into an
// in-memory file that stays open.
void become_broker(const fs::path& folder) {
  const trust::Kit kit = trust::Kit::load(folder);
  if (kit.holder.kind != job::Principal::Kind::broker) {
    throw InputError(fmt::format("{}: it is the kit {}, and a broker needs the kit broker", folder.string(),
                                 kit.holder.folder().string()));
  }
  kit.require_valid();
  if (const auto other = running_broker(folder))  // A second Mosquitto would take the first one's pid file.
    throw InputError(fmt::format("{}: its broker runs already, as process {}", folder.string(), *other));
  const std::string settings = settings_for_kit_at(folder, saved_settings(folder, kit));
  const int descriptor = ::memfd_create(memory_file_name(folder).c_str(), 0);
  if (descriptor < 0) throw RunError("cannot hold the broker's settings: " + system_cause());
  const std::string file = fmt::format("/proc/self/fd/{}", descriptor);
  tensor::File(file, tensor::File::Mode::update).write(0, std::as_bytes(std::span(settings)));

  const std::string program = mosquitto_program();
  ::execlp(program.c_str(), program.c_str(), "-c", file.c_str(), nullptr);
  throw InputError(fmt::format("cannot start {}: {}; {}", program, system_cause(), how_to_get_mosquitto));
}

bool reload_broker(const fs::path& kit) {
  const std::optional<pid_t> broker = running_broker(kit);
  return broker && ::kill(*broker, SIGHUP) == 0;
}

}  // namespace fedring::orchestrator
