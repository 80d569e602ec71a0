#include "job/parse/parse.hpp"

#include <fmt/core.h>

#include <fstream>
#include <limits>

#include "diagnostics/error.hpp"
#include "job/parse/sections.hpp"
#include "job/text.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t format_version = 1;
constexpr std::uint64_t most_rounds = 1'000'000'000;
constexpr std::uint64_t steps_between_checkpoints = 100;

void parse_basics(const Node& root, Job& job) {
  std::ignore = root["$schema"].text();
  std::ignore = root["version"].required("write \"version\": 1").whole(format_version, format_version);

  job.name = root["name"].required("every job needs a name").name().value_or("");
  job.federation = root["federation"].name();
  root["seed"].read(job.seed, 0, std::numeric_limits<std::int64_t>::max());
  root["rounds"].required("say how many rounds to train").read(job.rounds, 0, most_rounds);
  root["failure_timeout_s"].read_seconds(job.failure_timeout, {0.2, longest_wait_s});
  root["stall_timeout_s"].read_seconds(job.stall_timeout, {0.1, longest_wait_s});
  root["abandon_timeout_s"].read_seconds(job.abandon_timeout, {1, longest_wait_s});
  if (const auto url = root["broker"].text()) {
    try {
      job.broker = parse_broker_url(*url);
      if (!job.broker->login.password.empty())
        throw InputError("every site reads this file; give the password in FEDRING_BROKER_PASSWORD");
    } catch (const InputError& error) {
      root["broker"].complain(error.what());
    }
  }
}

std::string text_in(const std::filesystem::path& file, std::string bytes, const char* what) {
  try {
    if (bytes.size() > max_job_bytes) throw InputError("it is larger than the limit of 1 MiB");
    return decode_text(std::move(bytes));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: not {}: {}", file.string(), what, error.what()));
  }
}

std::string bytes_in(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(max_job_bytes + 1, '\0');
  if (stream) stream.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!stream.is_open() || stream.bad()) {
    const std::string cause = system_cause();
    throw InputError(fmt::format("{}: cannot read it: {}", file.string(), cause));
  }
  bytes.resize(stream.gcount());
  return bytes;
}

}  // namespace

Job parse(const std::filesystem::path& file, std::string bytes) {
  Document document(file.string(), text_in(file, std::move(bytes), "a job file"));
  const Node root = Node(document).object();
  Job job{.file = file};
  parse_basics(root, job);
  parse_topology(root, job);
  if (job.steps) job.checkpoint_every = steps_between_checkpoints;
  root["checkpoint_every"].read(job.checkpoint_every, 1, most_rounds);
  parse_workload(root, job);
  parse_study(root, job);
  check_streaming(root["channels"], job);
  document.throw_problems();
  return job;
}

Job load(const std::filesystem::path& file) { return parse(file, bytes_in(file)); }

std::string read_text(const std::filesystem::path& file, const char* what) {
  return text_in(file, bytes_in(file), what);
}

}  // namespace fedring::job
