// The web page, as one document that needs nothing else.
#pragma once

#include "orchestrator/viewing/picture.hpp"

namespace fedring::orchestrator {

/// What the page draws, as JSON.
std::string page_data(const Picture& picture);

/// It has the picture in it. One that is `live` goes on to poll for new ones.
std::string page(const Picture& picture, bool live);

}  // namespace fedring::orchestrator
