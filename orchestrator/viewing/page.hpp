// The web pages, each as one self-contained document.
#pragma once

#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

/// What the page draws, as JSON.
std::string page_data(const JobStatus& job_status);

/// The page, with `page_data` embedded. A `live` page goes on to poll for newer data.
std::string page(const JobStatus& job_status, bool live);

/// The page that compares several runs, which are given as a JSON list.
std::string comparison_page(const std::string& runs);

}  // namespace fedring::orchestrator
