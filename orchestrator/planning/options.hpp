// The flags of `fedring plan --link`, and their units.
#pragma once

#include <fmt/core.h>

#include <map>
#include <string>

#include "diagnostics/command_line.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/planning/estimate.hpp"

namespace fedring::orchestrator::planning {

using Units = std::map<std::string, double>;

/// How a flag's value may be written. `least` and `most` are in the unit whose factor is 1.
struct Quantity {
  Units units;
  bool needs_unit = false;
  double least = 0;
  double most = 0;

  /// Units are matched by case, since a "b" is an eighth of a "B".
  [[nodiscard]] std::optional<double> read(std::string text) const {
    using WithUnit = CLI::AsNumberWithUnit;
    if (text.find_first_of("0123456789.") != 0)
      return std::nullopt;  // CLI11 takes a unit alone for one of it.
    try {
      WithUnit(units, needs_unit ? WithUnit::UNIT_REQUIRED : WithUnit::CASE_SENSITIVE)(text);
    } catch (const CLI::ValidationError&) {
      return std::nullopt;
    }
    double value = 0;
    if (!CLI::detail::lexical_cast(text, value)) return std::nullopt;
    return value >= least && value <= most ? std::optional(value) : std::nullopt;
  }
};

inline Units byte_units() {
  return {{"kB", 1e3},     {"KB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
          {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
}

/// "Mb" and "mbps" are left out, since some tools mean bits by them and others bytes.
inline Units rate_units() {
  Units units;
  for (const auto& [name, bytes] : byte_units()) units[name + "ps"] = bytes;
  for (const auto& [prefix, bits] : Units{{"k", 1e3}, {"K", 1e3}, {"M", 1e6}, {"G", 1e9}, {"T", 1e12}}) {
    for (const std::string& name : {prefix + "bit", lowercase(prefix) + "bit", prefix + "b"})
      units[name + "ps"] = bits / 8;
    units[prefix + "bit"] = units[lowercase(prefix) + "bit"] = bits / 8;
  }
  return units;
}

struct Options {
  std::string rate;
  std::string step_time;
  std::string model;
  std::string dtype = "fp32";
  std::string round_trip = "100ms";
  std::uint64_t steps = Workload().steps;
  CLI::Option* link = nullptr;

  [[nodiscard]] bool are_given() const { return link->count() > 0; }

  /// Throws InputError.
  [[nodiscard]] Workload workload() const {
    const Units times{{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60}};
    const double parameter_bytes = dtype == "fp32" ? 4 : 2;
    return {
        .bytes_per_second = bytes_per_second(),
        .round_trip_s = required(Quantity{times, false, 0, 10}.read(round_trip), "--round-trip", round_trip,
                                 "a time from 0 to 10 s, such as 100ms; a bare number is seconds"),
        .step_s = required(Quantity{times, false, 1e-6, 86'400}.read(step_time), "--step-time", step_time,
                           "a time from 1 us to a day, such as 0.5s or 200ms"),
        .steps = steps,
        .parameters = parameters(parameter_bytes),
        .parameter_bytes = parameter_bytes};
  }

 private:
  static double required(std::optional<double> value, const char* flag, const std::string& text,
                         const char* expected) {
    if (!value)
      throw InputError(fmt::format("fedring plan: {} is {}, but must be {}", flag, quote(text), expected));
    return *value;
  }

  [[nodiscard]] double bytes_per_second() const {
    // CLI11's units have only letters.
    const std::string text = rate.ends_with("/s") ? rate.substr(0, rate.size() - 2) + "ps" : rate;
    return required(Quantity{rate_units(), true, 1, 1e15}.read(text), "--link", rate,
                    "a positive rate whose unit tells bits from bytes, such as 100Mbit, 1Gbit/s or 12.5MB/s");
  }

  [[nodiscard]] double parameters(double parameter_bytes) const {
    if (const auto bytes = Quantity{byte_units(), true, 4, 1e15}.read(model)) return *bytes / parameter_bytes;
    const Units counts{{"k", 1e3}, {"K", 1e3}, {"m", 1e6}, {"M", 1e6}, {"b", 1e9}, {"B", 1e9}, {"T", 1e12}};
    return required(Quantity{counts, false, 1, 1e15}.read(model), "--model", model,
                    "a count of parameters, such as 125M, 7B or 7e9, or a size in bytes, such as 28GB");
  }
};

/// Adds the flags to `plan`. They exclude the arguments that `plan` has so far, which are about a job.
inline void add_options(CLI::App& plan, Options& options) {
  const std::vector<CLI::Option*> of_a_job = plan.get_options();
  const auto add = [&](const char* flag, auto& value, const char* type, const char* purpose) {
    return plan.add_option(flag, value, purpose)->type_name(type)->group("Without a job, to estimate a link");
  };
  CLI::Option* link = add("--link", options.rate, "RATE", "Each way, such as 100Mbit or 12.5MB/s");
  options.link = link;
  for (CLI::Option* option : of_a_job) {
    if (option != plan.get_help_ptr()) link->excludes(option);
  }
  link->needs(
      add("--step-time", options.step_time, "TIME", "Of one step, such as 0.5s or 200ms")->needs(link));
  link->needs(
      add("--model", options.model, "SIZE", "Parameters, such as 7B, or bytes, such as 28GB")->needs(link));
  add("--dtype", options.dtype, "TYPE", "Of the parameters (default: fp32)")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}))
      ->needs(link);
  add("--round-trip", options.round_trip, "TIME", "Of the link (default: 100ms)")->needs(link);
  add("--steps", options.steps, "H", "In a round (default: 100)")
      ->check(CLI::Range(std::int64_t{1}, static_cast<std::int64_t>(most_steps), ""))
      ->needs(link);
}

}  // namespace fedring::orchestrator::planning
