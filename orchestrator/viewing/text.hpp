// A picture as lines for a terminal. Whatever came from the broker is made printable.
#pragma once

#include "orchestrator/viewing/picture.hpp"

namespace fedring::orchestrator {

/// The last round's figures. There must be one in `recent`.
std::string round_line(const roles::Dashboard& dashboard);
std::string final_line(const roles::events::Eval& eval);

/// A progress bar with the headline, the realms with where their time goes, and the traffic.
std::vector<std::string> overview(const Picture& picture);

}  // namespace fedring::orchestrator
