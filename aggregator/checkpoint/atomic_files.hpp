// Puts files into a job's output folder so that a crash leaves the old file or the new one, whole. Calls
// block. One thread at a time may make them for one folder.
#pragma once

#include <filesystem>
#include <functional>

namespace fedring::aggregator {

/// Has `write` make a draft, and renames that draft to `name`.
inline void write_atomically(const std::filesystem::path& out, const std::filesystem::path& name,
                             const std::function<void(const std::filesystem::path&)>& write) {
  const std::filesystem::path draft = out / "checkpoint" / "model.draft";
  remove(draft);
  write(draft);
  rename(draft, name);
  remove(draft);  // Renaming one name of a file onto another leaves both.
}

/// Makes `name` a hard link to `file`, or a copy where the file system has no hard links.
inline void link_or_copy(const std::filesystem::path& out, const std::filesystem::path& file,
                         const std::filesystem::path& name) {
  write_atomically(out, name, [&file](const std::filesystem::path& draft) {
    std::error_code no_hard_links;
    create_hard_link(file, draft, no_hard_links);
    if (no_hard_links) copy_file(file, draft);
  });
}

}  // namespace fedring::aggregator
