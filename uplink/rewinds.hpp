// Keeps a folder of saved rounds in step with a job that an operator has rewound.
//
// After a rewind to round N, the rounds after N exist twice: as they were, and as they are run again. A file
// belongs to the last rewind whose round is earlier than the file's round, or to no rewind. The folder holds
// only the files that belong to the job's present rewinds. The other files wait in a subfolder for each
// rewind, so the operator can still return to them.
//
// Calls block. One thread of one process at a time may work on a folder.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "roles/protocol/basics.hpp"

namespace fedring::uplink {

/// The last round that a file of this name is about. Nothing for a file that is to stay where it is.
using RoundOfFile = std::function<std::optional<std::uint64_t>(const std::string& name)>;

/// Moves files between `folder` and `set_aside`, and removes the files in `set_aside` once no kept checkpoint
/// is from before the last rewind. It does nothing in a job that was never rewound. After a crash, the next
/// call finishes the work.
void follow_rewinds(const std::filesystem::path& folder, const std::filesystem::path& set_aside,
                    const roles::KeptCheckpoints& checkpoints, const RoundOfFile& round_of);

}  // namespace fedring::uplink
