// A site's credentials for secure aggregation: its kit, and the keys that it has pinned.
#pragma once

#include "channels/stream/network.hpp"
#include "roles/secure/primitives.hpp"

namespace fedring::uplink {

/// Null unless the job has secure aggregation. Throws InputError if the kit's pins are malformed, or lack one
/// of the job's other realms.
std::unique_ptr<roles::secure::Credentials> credentials_of(const job::Job& job,
                                                           const channels::Network& network);

}  // namespace fedring::uplink
