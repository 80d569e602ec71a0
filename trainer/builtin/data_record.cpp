#include "trainer/builtin/data_record.hpp"

#include <fmt/core.h>

#include <fstream>

#include "diagnostics/format_version.hpp"
#include "tensor/files/file.hpp"
#include "uplink/state_keeper.hpp"

namespace fedring::builtin {

constexpr int format_version = 1;

DataRecord::DataRecord(const std::filesystem::path& out, const job::TrainerId& id,
                       std::optional<std::uint64_t> hash)
    : path_(uplink::state_folder(out, id) / "data"), current_(hash ? fmt::format("{:016x}", *hash) : "") {
  if (std::uint64_t version = 0; std::ifstream(path_) >> version >> stored_)
    require_readable_version(path_, version, format_version);
}

void DataRecord::note_training() {
  if (current_.empty() || stored_ == current_) return;
  tensor::make_folder(path_.parent_path());
  tensor::replace_file(path_, fmt::format("{} {}\n", format_version, current_));
  stored_ = current_;
}

}  // namespace fedring::builtin
