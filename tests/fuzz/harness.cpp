#include "tests/fuzz/harness.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace fedring::fuzz {

const std::filesystem::path& scratch() {
  static const std::filesystem::path folder = "/dev/shm/fedring-fuzz-" + std::to_string(::getpid());
  [[maybe_unused]] static const int once = std::atexit([] { remove_all(folder); });
  return folder;
}

std::filesystem::path file_of(const std::filesystem::path& name, std::string_view bytes) {
  std::filesystem::path path = scratch() / name;
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

const Targets& all_targets() {
  static const Targets targets = [] {
    Targets all;
    for (const Targets& some :
         {connection_targets(), message_targets(), stored_file_targets(), user_file_targets()})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }();
  return targets;
}

const Target& target_named(std::string_view name) {
  return all_targets().at(std::ranges::find(all_targets(), name, &Target::name) - all_targets().begin());
}

}  // namespace fedring::fuzz
