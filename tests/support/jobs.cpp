#include "tests/support/jobs.hpp"

#include "job/parse/parse.hpp"

namespace fedring::test {

json patched(json job, const std::string& changes) {
  job.merge_patch(json::parse(changes));
  return job;
}

json synthetic_job(const std::string& changes) {
  const json job = json::parse(R"({
    "version": 1, "name": "trial", "rounds": 3,
    "roles": {"aggregator": {"quorum": 1}, "trainer": {"realms": {"eu": 2, "us": 2}}},
    "channels": {"ring": {"pair": ["trainer", "trainer"]}, "uplink": {"pair": ["trainer", "aggregator"]}},
    "model": {"name": "synthetic", "tensors": 2, "elements": 5}
  })");
  return patched(job, changes);
}

json mlp_job(const std::string& changes) {
  const json job = synthetic_job(R"({
    "model": {"name": "mlp", "tensors": null, "elements": null, "inputs": 3, "hidden": [5], "classes": 3},
    "data": {"train": "data/{realm}/{index}.csv", "label": "label"},
    "training": {"batch": 8, "optimizer": {"name": "sgd", "lr": 0.1}}
  })");
  return patched(job, changes);
}

job::Job parsed(const json& job) { return job::parse("job.json", job.dump()); }

}  // namespace fedring::test
