// Where rows are saved in a job's output folder.
#pragma once

#include <filesystem>

namespace fedring::table {

inline std::filesystem::path checkpoint_folder(const std::filesystem::path& out) {
  return out / "checkpoint" / "rows";
}

/// For a ring's local tables. `ring` is its realm or, where the job has no rings, the trainer's id.
inline std::filesystem::path site_folder(const std::filesystem::path& out, const std::string& ring) {
  return out / "sites" / ring;
}

/// For the rows that tables start from. `holder` is a job's output folder, or a site's folder.
inline std::filesystem::path imports_folder(const std::filesystem::path& holder) {
  return holder / "imports";
}

}  // namespace fedring::table
