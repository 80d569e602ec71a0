// Job files for tests to start from.
#pragma once

#include <nlohmann/json.hpp>

#include "job/job.hpp"

namespace fedring::test {

using nlohmann::json;

/// A hybrid job with realms eu and us of two trainers each. Either realm is a quorum. `changes` is a JSON
/// merge patch: null removes a key.
json synthetic_job(const std::string& changes = "{}");

/// The same with a 3-5-3 mlp, and data in data/{realm}/{index}.csv.
json mlp_job(const std::string& changes = "{}");

json patched(json job, const std::string& changes);

job::Job parsed(const json& job);

}  // namespace fedring::test
