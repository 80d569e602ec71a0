// A checkpoint's manifest: everything but the tensors' values. Calls block.
#pragma once

#include <filesystem>

#include "aggregator/checkpoint/event_log.hpp"
#include "roles/aggregator/io.hpp"

namespace fedring::aggregator {

struct Manifest {
  roles::aggregator::Progress progress;
  job::Settings settings;
  EventLogMark event_log;
  job::Tensors tensors;
};

/// Throws InputError if the file is damaged or of a later format.
Manifest read_manifest(const std::filesystem::path& path);
/// Returns once the file would survive a power cut.
void write_manifest(const std::filesystem::path& path, const Manifest& manifest);

}  // namespace fedring::aggregator
