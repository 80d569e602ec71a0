// A process group for programs without a framework. Its ranks gather through files.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "diagnostics/error.hpp"
#include "trainer/api/model.hpp"

namespace fedring::test {

/// The group that torchrun's variables describe. Each start of the group has a new port, and so a new folder
/// in `parent`.
inline ProcessGroup file_group(const std::filesystem::path& parent) {
  namespace fs = std::filesystem;
  const auto variable = [](const std::string& name) {
    const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr ? std::string(value) : throw InputError(name + " is not set");
  };
  ProcessGroup group{.rank = static_cast<std::uint32_t>(std::stoul(variable("RANK"))),
                     .size = static_cast<std::uint32_t>(std::stoul(variable("WORLD_SIZE")))};
  const fs::path folder = parent / ("group-" + variable("MASTER_PORT"));
  fs::create_directories(folder);
  group.all_gather = [folder, rank = group.rank, size = group.size,
                      call = 0](const std::string& own) mutable {
    const auto file_of = [&](std::uint32_t each) { return folder / fmt::format("{}-{}", call, each); };
    std::ofstream(file_of(rank) += ".part") << own;
    fs::rename(file_of(rank) += ".part", file_of(rank));
    std::vector<std::string> all;
    for (std::uint32_t each = 0; each < size; ++each) {
      while (!fs::exists(file_of(each))) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      all.push_back((std::ostringstream() << std::ifstream(file_of(each)).rdbuf()).str());
    }
    ++call;
    return all;
  };
  return group;
}

}  // namespace fedring::test
