// Keeps a folder of saved rounds in step with a job that an operator has rewound.
//
// After a rewind to round N, the rounds after N exist twice: as they were, and as they are run again. A file
// belongs to the last rewind to a round before its own, or to none. The folder holds only the files of the
// job's present rewinds. The others wait in a subfolder for each rewind, so the operator can still return to
// them.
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

/// Moves files between `folder` and `set_aside`, and removes the latter's once no kept checkpoint is from
/// before the last rewind. It does nothing in a job that was never rewound. A crash leaves the rest to the
/// next call.
void follow_rewinds(const std::filesystem::path& folder, const std::filesystem::path& set_aside,
                    const roles::KeptCheckpoints& checkpoints, const RoundOfFile& round_of);

}  // namespace fedring::uplink
