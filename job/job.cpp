#include "job/job.hpp"

#include <algorithm>
#include <array>

namespace fedring::job {

const char* name_of(Backend backend) {
  return std::array{"nccl", "shm", "tcp", "hierarchical"}.at(static_cast<std::size_t>(backend));
}

const char* name_of(Rule::Kind kind) {
  return std::array{"mean", "median", "trimmed_mean", "clip"}.at(static_cast<std::size_t>(kind));
}

const char* name_of(Compression compression) {
  return std::array{"none", "bf16", "int8", "int4", "topk"}.at(static_cast<std::size_t>(compression));
}

const char* name_of(Steps::Schedule schedule) {
  return std::array{"auto", "priority", "fifo"}.at(static_cast<std::size_t>(schedule));
}

std::size_t Selector::of(std::size_t committers) const {
  return count ? *count : std::max<std::size_t>(std::lround(fraction * static_cast<double>(committers)), 1);
}

std::string AggregatorRole::shard_name(std::uint64_t shard) const {
  return shard == 0 ? name : name + "#" + std::to_string(shard);
}

const TrainerRole* Job::role_in(const std::string& realm) const {
  const auto role = std::ranges::find_if(trainers, [&](const auto& r) { return r.realms.contains(realm); });
  return role == trainers.end() ? nullptr : &*role;
}

std::vector<TrainerId> Job::expected_trainers() const {
  std::vector<TrainerId> ids;
  for (const std::string& realm : realms()) {
    const std::uint32_t count = role_in(realm)->realms.at(realm);
    for (std::uint32_t index = 0; index < count; ++index) ids.push_back({realm, index});
  }
  return ids;
}

std::vector<std::string> Job::realms() const {
  std::vector<std::string> names;
  for (const TrainerRole& role : trainers) {
    for (const auto& [realm, count] : role.realms) names.push_back(realm);
  }
  std::ranges::sort(names);
  return names;
}

std::filesystem::path Job::locate(const std::string& path) const { return file.parent_path() / path; }

std::filesystem::path Job::locate(const std::string& path, const TrainerId& trainer) const {
  std::string filled = path;
  const auto fill = [&filled](std::string_view placeholder, const std::string& value) {
    for (std::size_t at = filled.find(placeholder); at != std::string::npos;
         at = filled.find(placeholder, at)) {
      filled.replace(at, placeholder.size(), value);
    }
  };
  fill("{realm}", trainer.realm);
  fill("{index}", std::to_string(trainer.index));
  return locate(filled);
}

}  // namespace fedring::job
