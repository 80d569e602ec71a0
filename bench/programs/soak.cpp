// Runs one job with streaming, TLS and saved state under random faults, and fails if anything grows. The
// aggregator and a trainer of each realm are never killed, so that a leak in them would show.
//
// Usage: bench-soak [MINUTES [SEED]], by default 120 minutes. Run it as root, since it makes a network
// namespace.
#include <fmt/core.h>
#include <unistd.h>

#include <fstream>

#include "bench/programs/chaos.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t quarters = 4;
constexpr double most_growth = 1.1;

using Usage = std::map<std::string, double>;

// Logs are meant to grow.
double disk_mib(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  std::error_code is_gone;
  for (fs::recursive_directory_iterator each(folder, is_gone), end; each != end; each.increment(is_gone)) {
    const std::uintmax_t size = each->file_size(is_gone);
    if (!is_gone && each->path().extension() != ".log" && each->path().extension() != ".jsonl") bytes += size;
  }
  return static_cast<double>(bytes) / (1 << 20);
}

Usage usage_of(Drill& drill, const std::set<std::string>& ids) {
  Usage usage{{"MiB on the disk, without logs", disk_mib(drill.folder())}};
  for (const std::string& id : ids) {
    const fs::path process = fmt::format("/proc/{}", drill.process(id).pid());
    double pages = 0;
    std::ifstream(process / "statm") >> pages >> pages;  // The second number is the resident size.
    usage[id + ", MiB"] = pages * ::getpagesize() / (1 << 20);
    usage[id + ", descriptors"] =
        static_cast<double>(std::ranges::distance(fs::directory_iterator(process / "fd")));
  }
  return usage;
}

/// Prints each quarter's median. The first quarter is for warming up.
bool is_flat(const std::string& what, std::vector<double> samples) {
  const std::size_t length = samples.size() / quarters;
  std::vector<double> medians;
  for (std::size_t quarter = 0; quarter < quarters; ++quarter) {
    const std::span part = std::span(samples).subspan(quarter * length, length);
    std::ranges::sort(part);
    medians.push_back(part[length / 2]);
  }
  const bool holds = medians.back() <= most_growth * medians[1];
  fmt::print("{}: {:.1f}, {:.1f}, {:.1f} and {:.1f}{}\n", what, medians[0], medians[1], medians[2],
             medians[3], holds ? "" : ": it GROWS");
  return holds;
}

int soak(std::chrono::minutes length, std::uint64_t seed) {
  json job = Drill::with_own_trainer(Drill::job("weights", 3, 0), "streamed", 50);
  job["failure_timeout_s"] = 1;
  job["channels"]["uplink"]["streaming"] = {{"steps", 9}, {"fragments", 3}, {"delay", 2}, {"mix", 0}};
  const std::set<std::string> watched{"aggregator", "eu/0", "us/1"};
  const Hosts own_network;
  Drill drill(job, {.has_tls = true});
  Chaos chaos(drill, {seed, std::chrono::seconds(4), true, watched});
  std::map<std::string, std::vector<double>> samples;
  for (const auto end = channels::steady_time() + length; channels::steady_time() < end;) {
    chaos.inject_fault();
    for (const auto& [what, amount] : usage_of(drill, watched)) samples[what].push_back(amount);
  }
  fmt::print("{}\n", chaos.finish());
  bool holds = true;
  for (const auto& [what, series] : samples) holds &= is_flat(what, series);
  return holds ? status_done : status_failed;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    return fedring::bench::soak(std::chrono::minutes(argc > 1 ? std::stoi(argv[1]) : 120),
                                argc > 2 ? std::stoull(argv[2]) : 1);
  });
}
