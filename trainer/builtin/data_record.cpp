#include "trainer/builtin/data_record.hpp"

#include <fmt/core.h>

#include <fstream>

#include "tensor/file.hpp"
#include "uplink/state_keeper.hpp"

namespace fedring::builtin {

constexpr int format_version = 1;

DataRecord::DataRecord(const std::filesystem::path& out, const job::TrainerId& id,
                       std::optional<std::uint64_t> hash)
    : path_(uplink::state_folder(out, id) / "data"),
      present_(hash ? fmt::format("{} {:016x}", format_version, *hash) : "") {
  std::getline(std::ifstream(path_), stored_);
}

void DataRecord::note_training() {
  if (present_.empty() || stored_ == present_) return;
  tensor::make_folder(path_.parent_path());
  tensor::replace_file(path_, present_ + '\n');
  stored_ = present_;
}

}  // namespace fedring::builtin
