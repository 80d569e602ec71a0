#include "job/parse/parse.hpp"

#include "diagnostics/error.hpp"
#include "job/plan.hpp"
#include "job/settings.hpp"
#include "orchestrator/plan_output.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::job {
namespace {

using test::mlp_job;

std::string problems_in(const std::string& text) {
  try {
    parse("job.json", text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE("every problem is reported at once with its line and path") {
  CHECK(problems_in(R"({
    "version": 1, "name": "a/b",
    "rounds": -1,
    "roles": {"aggregator": {},
              "trainer": {"relms": {"eu": 2}}},
    "channels": {"uplink": {"pair": ["trainer", "agregator"]}},
    "model": {"name": "synthetic", "tensors": "2"},
    "rounds": 3
  })") ==
        R"(job.json:2: name: "a/b" is unfit for an MQTT topic; use letters, digits, "-", "_" and "."
job.json:3: rounds: expected a whole number from 0 to 1000000000, found -1
job.json:5: roles.trainer.realms: missing; say how many trainers each realm has, as in {"eu": 2}
job.json:5: roles.trainer.relms: unknown key; did you mean "realms"?
job.json:6: channels.uplink.pair[1]: no role is named "agregator"; did you mean "aggregator"?
job.json:7: model.tensors: expected a whole number from 1 to 10000, found the string "2"
job.json:8: rounds: duplicate key; keep only one of them)");
}

TEST_CASE("a job that cannot run as written is refused with the cause") {
  const auto [changes, cause] = GENERATE(table<std::string, std::string>({
      {R"({"version": 2})", "version: expected 1, found 2"},
      {R"({"name": "a+b"})", "unfit for an MQTT topic"},
      {R"({"name": "$SYS"})", "unfit for an MQTT topic"},
      {R"({"name": "a\u0085"})", "unfit for an MQTT topic"},
      {R"({"name": ".."})", "must start with a letter"},
      {R"({"rounds": 0})", "name that model in model.init"},
      {R"({"params": [1]})", "params: expected an object"},
      {R"({"roles": {"aggregator": {"best": {"metric": "loss", "goal": "min"}}}})", "nothing evaluates"},
      {R"({"roles": {"aggregator": {"best": {"metric": "los", "goal": "min"}}}, "data": {"test": "t.csv"}})",
       R"(did you mean "loss")"},
      {R"({"roles": {"aggregator": {"best": {"metric": "loss", "goal": "min"}, "target": 1}}})",
       "each round has other sites"},
      {R"({"roles": {"aggregator": {"best": {"metric": "loss", "goal": "min"}}}, "checkpoint_every": 2})",
       "remove checkpoint_every"},
      {R"({"roles": {"trainer": {"program": "fit", "command": ["x"]}}})", "in place of the command"},
      {R"({"roles": {"trainer": {"program": "fit"}}})", "each site's program brings its own"},
      {R"({"roles": {"trainer": {"program": "fit"}}, "training": {"epochs": 2}})",
       "put these settings into params"},
      {R"({"rounds": 2.5})", "expected a whole number"},
      {R"({"broker": "mqtts://me:secret@host"})", "give the password in FEDRING_BROKER_PASSWORD"},
      {R"({"broker": "mqtt://host:99999"})", "not a broker URL"},
      {R"({"roles": {"trainer": {"realms": {"eu/#": 1}}}})", "unfit for an MQTT topic"},
      {R"({"roles": {"trainer": {"realms": {"eu/7": 1}}}})", "would read as a trainer's index"},
      {R"({"roles": {"trainer": {"realms": {"eu/": 1}}}})", "cannot be empty"},
      {R"({"roles": {"trainer": {"realms": {"eu": 0, "us": 0}}}})", "expect 0 trainers"},
      {R"({"roles": {"trainer": {"command": "python train.py"}}})", "as a list"},
      {R"({"roles": {"trainer": {"process_group": true}}})", "the built-in trainer has no process group"},
      {R"({"roles": {"trainer": {"process_group": true, "command": ["program"]}},
           "channels": {"uplink": {"sync": "gradients"}}})",
       "a process group needs an uplink whose sync"},
      {R"({"roles": {"edge": {"realms": {"x": 1}}}})", "roles.edge.kind: missing"},
      {R"({"roles": {"edge": {"kind": "trainer", "realms": {"eu": 1}}}})", "has this realm too"},
      {R"({"roles": {"second": {"kind": "aggregator"}}})", "a job has one root aggregator"},
      {R"({"roles": {"aggregator": null}, "channels": {"uplink": null}})", "no role is an aggregator"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 1}}}})", R"("pair": ["trainer", "mid"])"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 1, "us": 1}}}})",
       "uplink: it has no effect"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"e": 1}}}})", "no trainer's realm is"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 2}}}})", "expected 1, found 2"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 1}, "quorum": 2}}})",
       "eu/aggregator has 1 committer"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 1}, "shards": 2}}})",
       "only the root has shards"},
      {R"({"roles": {"mid": {"kind": "aggregator", "realms": {"eu": 1}, "optimizer": {"name": "diloco"}}}})",
       "to the root"},
      {R"({"roles": {"aggregator": {"realms": {"eu": 1}}}})", "no role is the root aggregator"},
      {R"({"roles": {"aggregator": {"max_staleness": 3}}})", "max_staleness: it has no effect"},
      {R"({"roles": {"aggregator": {"quorum": 3}}})", "the job has 2 committers"},
      {R"({"roles": {"aggregator": {"staging_bytes": 0}}, "channels": {"uplink": {"sync": "gradients"}}})",
       "no step waits on disk"},
      {R"({"roles": {"aggregator": {"optimizer": {"name": "fedadan"}}}})", R"(did you mean "fedadam"?)"},
      {R"({"roles": {"aggregator": {"optimizer": {"name": "fedadagrad", "beta2": 0.5}}}})",
       "beta2: unknown key"},
      {R"({"roles": {"aggregator": {"select": {"count": 3}}}})", "select: no round can have 3 commits"},
      {R"({"roles": {"aggregator": {"select": {"fraction": 0.5}, "quorum": 2}}})",
       "select takes 1 committer"},
      {R"({"roles": {"aggregator": {"select": {"fraction": 0.5, "count": 1}}}})", "give either"},
      {R"({"roles": {"aggregator": {"select": {"count": 1}}}, "channels": {"uplink": {"sync": "gradients"}}})",
       "for backup workers, set target"},
      {R"({"training": {"fedprox": {}}, "channels": {"uplink": {"sync": "gradients"}}})",
       "fedprox: it has no effect"},
      {R"({"roles": {"aggregator": {"target": 3}}})", "target: no round can have 3 commits"},
      {R"({"roles": {"aggregator": {"target": 1, "quorum": 2}}})", "fewer commits than the quorum of 2"},
      {R"({"channels": {"uplink": null}})", R"(role "trainer" cannot reach the aggregator)"},
      {R"({"channels": {"more": {"pair": ["trainer", "trainer"]}}})", "has a ring already"},
      {R"({"channels": {"more": {"pair": ["aggregator", "aggregator"]}}})", "a channel joins a trainer role"},
      {R"({"channels": {"ring": {"sync": "gradient"}}})", R"(did you mean "gradients"?)"},
      {R"({"channels": {"ring": {"compression": "bf16"}}})", "no effect unless the ring syncs gradients"},
      {R"({"channels": {"ring": {"num_packs": 2, "agg_small_grads_max_bytes": 9}}})",
       "no effect while num_packs"},
      {R"({"channels": {"ring": {"agg_small_grads_max_group": 2}}})",
       "no effect unless agg_small_grads_max_bytes"},
      {R"({"channels": {"ring": {"num_packs": 0, "bucket_bytes": 9}}})", "bucket_bytes: it has no effect"},
      {R"({"channels": {"uplink": {"schedule": "fifo"}}})", "no effect unless the uplink syncs gradients"},
      {R"({"channels": {"uplink": {"sync": "gradients", "schedule": "priority"}}, "roles": {"aggregator": {"target": 1}}})",
       "with backup workers"},
      {R"({"channels": {"uplink": {"sync": "gradients", "schedule": "priority"}}, "roles": {"aggregator": {"deadline_s": 1}}})",
       "or a deadline_s"},
      {R"({"channels": {"uplink": {"sync": "gradients"}}, "roles": {"aggregator": {"optimizer": {"name": "fedavg"}}}})",
       "the aggregator applies training.optimizer"},
      {R"({"channels": {"uplink": {"sync": "gradients"}, "ring": {"sync": "gradients", "compression": "bf16"}}})",
       "no effect while the uplink syncs gradients"},
      {R"({"channels": {"uplink": {"sync": "gradients"}}, "roles": {"trainer": {"command": ["x"]}}, "training": null})",
       "say which optimizer"},
      {R"({"channels": {"up2": {"pair": ["edge", "aggregator"], "sync": "gradients"}},
           "roles": {"edge": {"kind": "trainer", "realms": {"x": 1}}}})",
       "which all uplinks share"},
      {R"({"model": {"classes": ["cat", " Cat"]}})", "listed twice"},
      {R"({"model": {"inputs": 1000000, "hidden": [1000000]}})", "the limit is"},
      {R"({"model": {"name": "synthetic", "inputs": null, "hidden": null, "classes": null}})",
       "data: the synthetic model does not read this"},
      {R"({"data": null})", "data: missing"},
      {R"({"data": {"train": "{relm}.csv"}})", R"(did you mean "{realm}"?)"},
      {R"({"data": {"split": {"name": "iid"}}})", "all trainers share this file"},
      {R"({"data": {"features": ["a", "b"]}})", "model.inputs is 3"},
      {R"({"data": {"train": {"images": "i", "labels": "l"}}})", "only CSV files have columns"},
      {R"({"training": {"optimizer": {"name": "adamw", "momentum": 0.9}}})", "momentum: unknown key"},
      {R"({"training": {"optimizer": {"lr": 0}}})", "expected a number above 0"},
  }));
  CHECK_THAT(problems_in(mlp_job(changes).dump()), ContainsSubstring(cause));
}

TEST_CASE("text that is not a job is refused with the place") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {" \n", "job.json: the file is empty"},
      {"[]", "job.json:1: expected an object, found a list"},
      {"{\n  \"a\": 1,\n}",
       "job.json:3:1: not valid JSON: a comma comes before the closing bracket; remove it"},
      {"{ // note\n}", "job.json:1:3: not valid JSON: JSON has no comments; remove this one"},
      {"{\"a\": [1",
       "job.json:1:9: not valid JSON: the file ends before the JSON does; a bracket or a quote is not "
       "closed"},
      {"{\"a\": 1e999}", "job.json:1:11: not valid JSON: number overflow parsing '1e999'"},
      {std::string(100'000, '['), "job.json:1: nested more than 32 deep"},
      {std::string(max_job_bytes + 1, ' '), "job.json: not a job file: it is larger than the limit of 1 MiB"},
      {std::string("{}\0\0", 4), "job.json: not a job file: it holds binary data, not text"},
  }));
  CHECK(problems_in(text) == cause);
}

TEST_CASE("a job file means the same however an editor saved it") {
  const std::string clean = mlp_job(R"({"seed": 7.0})").dump(2);
  std::string windows = "\xEF\xBB\xBF";
  std::string little = "\xFF\xFE";
  std::string big;
  for (const char c : clean) {
    windows += c == '\n' ? "\r\n" : std::string(1, c);
    little += {c, '\0'};
    big += {'\0', c};
  }
  CHECK(parse("job.json", clean).seed == 7);
  for (const std::string& bytes : {windows, little, big}) {
    CHECK(settings_of(parse("job.json", bytes)) == settings_of(parse("job.json", clean)));
  }
}

TEST_CASE("sites may differ in paths and timeouts but not in what they learn") {
  const Settings base = settings_of(test::parsed(mlp_job()));
  const auto compared = [&](const char* changes) {
    return difference(settings_of(test::parsed(mlp_job(changes))), base).value_or("");
  };
  CHECK(compared(
            R"({"rounds": 9, "failure_timeout_s": 1, "data": {"train": "x.csv"}, "training": {"epochs": 1}})")
            .empty());
  CHECK(compared(R"({"training": {"batch": 9}})") == "training.batch is 9 here and 8 there");
  CHECK(compared(R"({"channels": {"ring": null}})") ==
        "the ring sync of role trainer is not set here and weights there");
}

TEST_CASE("a plan keeps a user's words whole for the shell") {
  const Job job = parse("/my jobs/job.json", test::synthetic_job(R"json({"model": null, "roles": {"trainer": {
      "realms": {"eu": 1, "us": null}, "command": ["python", "it's $(here)"]}}})json")
                                                 .dump());
  CHECK(orchestrator::plan_as_text(plan(job, {.access = {.broker = "mqtt://[::1]"}})) ==
        "# aggregator\nfedring-aggregator '/my jobs/job.json' --broker 'mqtt://[::1]:1883'\n"
        "# eu/0\n(cd '/my jobs' && FEDRING_BROKER='mqtt://[::1]:1883' FEDRING_INDEX=0 FEDRING_JOB='/my "
        "jobs/job.json' "
        "FEDRING_REALM=eu python 'it'\\''s $(here)')\n");
}

}  // namespace fedring::job
