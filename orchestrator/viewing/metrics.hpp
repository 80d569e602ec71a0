// A picture in Prometheus's text format.
#pragma once

#include "orchestrator/viewing/picture.hpp"

namespace fedring::orchestrator {

std::string metrics_of(const Picture& picture);

}  // namespace fedring::orchestrator
