"""Jobs that train nothing, and processes that come after the end."""

import re
import shutil
import sys

import numpy as np
import pytest

import fedring
from deployment import BUILD, WITH_PACKAGE, wait_for

pytestmark = pytest.mark.cpu

MLP = {"name": "mlp", "inputs": 2, "classes": 2}
RUN = ["fedring", "run", "job.json", "--out", "out"]


@pytest.mark.parametrize(("rounds", "last"), [(2, 2), (1000, 3)])
@pytest.mark.parametrize(("samples", "cause"), [(0, "no samples"), (5, "NaN or Inf")])
def test_a_job_that_trains_nothing_fails_early_with_the_cause(deploy, samples, cause, rounds, last):
    def script(_):
        weights = np.zeros(1)
        for rnd in fedring.join({"w": weights}).rounds():
            rnd.samples = samples
            weights += np.nan

    job = deploy({"eu": 1, "us": 1}, rounds=rounds)
    for trainer in job.start_all(script).values():
        assert "no round has changed the model" in trainer.error()
    assert job.aggregator.wait() == 1
    (failed,) = job.events("failed", round=last)
    assert cause in failed["cause"]


def test_a_finished_job_says_that_it_trains_nothing_and_that_the_data_has_changed(make_hub):
    hub = make_hub({"eu": 1}, rounds=3, model=MLP, data={"train": "data.csv"})
    (hub.folder / "data.csv").write_text("a,b,label\n1,0,0\n0,1,1\n")
    assert "nothing was trained" not in hub.run(*RUN)
    again = hub.run(*RUN)
    assert ("nothing was trained" in again, "data has changed" in again) == (True, False)
    (hub.folder / "data.csv").write_text("a,b,label\n1,0,1\n0,1,0\n")
    for rounds, is_said in [(3, True), (4, True), (5, False)]:
        hub.job["rounds"] = rounds
        hub.write_job()
        assert ("eu/0: its data has changed" in hub.run(*RUN)) == is_said


@pytest.mark.parametrize("middles", [[], ["us"]])
@pytest.mark.parametrize(("header", "complaint"), [("y,x", "in another order"), ("x,z", "other names"), ("X, y", "")])
def test_a_site_with_other_columns_is_refused_even_after_a_resume(make_hub, header, complaint, middles):
    hub = make_hub({"eu": 1, "us": 0}, rounds=1, model=MLP, data={"train": "{realm}.csv"})
    (hub.folder / "eu.csv").write_text("x,y,label\n1,0,0\n")
    (hub.folder / "us.csv").write_text(f"{header},label\n0,1,0\n")
    hub.run(*RUN)
    hub.job["rounds"], hub.job["roles"]["trainer"]["realms"] = 2, {"eu": 0, "us": 1}
    if middles:
        hub.job["roles"]["region"] = {"kind": "aggregator", "realms": dict.fromkeys(middles, 1)}
        hub.job["channels"] |= {role: {"pair": [role, "region"]} for role in ("trainer", "aggregator")}
    hub.write_job()
    assert complaint in hub.run(*RUN, status=2 if complaint else 0)


def test_a_trainer_that_comes_after_the_end_says_so_and_one_for_a_longer_job_waits(relayed):
    job = relayed({"eu": 1}, rounds=2).start()
    for process in job.processes.values():
        process.ends(0)
    assert "the job is done" in job.start("eu/0").processes["eu/0"].ends(0)

    shutil.rmtree(job.out)
    job.set(rounds=3)
    job.start("eu/0").processes["eu/0"].says("waiting for the aggregator")
    job.start("shard 0").processes["shard 0"].ends(0)
    assert len(job.events("round")) == 3


def test_after_a_stop_only_its_members_wait_for_a_resume(relayed):
    job = relayed({"eu": 1, "us": 1}, aggregator={"quorum": 1}).start()
    job.await_round_of_all()
    job.processes["us/0"].kill()
    wait_for(lambda: job.events("leave"), "the death")
    job.stop_and_check()
    job.start("eu/0", "us/0").processes["eu/0"].says("waiting for it to be resumed")
    assert "the job was stopped" in job.processes["us/0"].ends(0)
    job.start("shard 0", "us/0").await_round_of_all()


def test_a_trainer_that_comes_after_a_failure_gives_its_cause(relayed):
    job = relayed({"eu": 1, "us": 1}, abandon_timeout_s=5).start()
    job.await_round_of_all()
    job.processes["us/0"].kill()
    job.processes["shard 0"].ends(1)
    job.set(abandon_timeout_s=1800)
    job.start("eu/0", "us/0").processes["eu/0"].says("waiting for it to be resumed")
    assert re.search("the job failed: .*quorum", job.processes["us/0"].ends(1))
    job.start("shard 0", "us/0").await_round_of_all()


def test_run_reports_bad_input_from_a_trainer_that_exits_after_the_jobs_end(make_hub):
    hub = make_hub({"eu": 1, "us": 1}, rounds=2)
    del hub.job["model"]
    hub.job["roles"]["trainer"]["command"] = [sys.executable, "train.py"]
    hub.write_job()
    (hub.folder / "train.py").write_text(f"""
import pathlib, time, numpy as np, fedring
weights = np.zeros(1)
run = fedring.join({{"w": weights}})
for rnd in run.rounds():
    if run.realm == "us":
        break
    rnd.samples = 1
    weights += 1
if run.realm == "us":
    while '"done"' not in pathlib.Path({str(hub.folder / "out/events.jsonl")!r}).read_text():
        time.sleep(0.01)
    time.sleep(0.5)
    raise fedring.InputError("a late complaint")
""")
    assert "a late complaint" in hub.run(*RUN, status=2, **WITH_PACKAGE)


def test_a_script_that_comes_after_the_end_does_not_go_on_to_save_its_model(deploy):
    script = """
import numpy as np, fedring
weights = np.zeros(1)
for rnd in fedring.join({"w": weights}).rounds():
    rnd.samples = 1
    weights += 1
np.save("final.npy", weights)
"""
    job = deploy({"eu": 1})
    for _ in range(2):
        assert job.start_script("eu/0", script).wait(120) == job.aggregator.wait(120) == 0
        assert np.load(job.folder / "final.npy") == 2


def test_the_ending_reaches_the_broker_even_if_paho_misses_its_wake_up(deploy):
    def script(_):
        weights = np.zeros(1)
        for rnd in fedring.join({"w": weights}).rounds():
            rnd.samples = 1
            weights += 1

    job = deploy({"eu": 1}, rounds=1, abandon_timeout_s=30)
    job.environment["LD_PRELOAD"] = str(BUILD / "tests/libmissed-wake-ups.so")
    job.restart_aggregator()
    job.run(script)
    assert job.start("eu/0", script).error() == "SystemExit: 0"
