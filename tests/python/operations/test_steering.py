"""`fedring status` and `fedring stop`."""

import json
import re
import signal
import sys
import time

import numpy as np
import pytest
import torch

import fedring
from deployment import WITH_PACKAGE, wait_for
from hub import FOREVER, free_port
from training import assert_identical, batches_of, mlp, step


def status_of(job, status):
    return json.loads(job.command("status", "--json").ends(status))


def counting(job, held_in):
    def script(_):
        weights = {"w": np.zeros(3)}
        for rnd in fedring.join(weights).rounds():
            if rnd.number == held_in:
                job.mark("held")
                job.await_mark("released")
            weights["w"] += 1
            rnd.samples = 1
        return weights["w"].tolist()

    return script


def test_status_tells_each_state_by_its_exit_status(deploy):
    job = deploy({"eu": 1}, rounds=3)
    wait_for(lambda: job.command("status").wait() == 0, "the aggregator")
    assert {"state": "waiting", "waiting_for": ["eu/0"]}.items() <= status_of(job, 0).items()
    trainers = job.start_all(counting(job, 2))
    job.await_mark("held")
    assert {"state": "running", "round": 1, "rounds": 3}.items() <= status_of(job, 0).items()
    job.aggregator.send_signal(signal.SIGSTOP)
    assert status_of(job, 3)["state"] == "dead"
    job.aggregator.send_signal(signal.SIGCONT)
    job.mark("released")
    job.finish(trainers)
    assert "job test: done after round 3 of 3" in job.command("status").ends(0)
    job.command("stop").ends(0)

    nowhere = job.command("status", "--broker", f"mqtt://127.0.0.1:{free_port()}")
    (job.folder / "other.json").write_text(json.dumps({**job.job, "name": "other"}))
    assert "job other: absent" in job.command("stop", job.folder / "other.json").ends(4)
    assert "cannot reach the broker" in nowhere.ends(4)


def test_status_gives_the_cause_of_a_failure(deploy):
    job = deploy({"eu": 1}, failure_timeout_s=1, abandon_timeout_s=2, aggregator={"join_wait_s": 0})
    assert job.aggregator.wait(120) == 1
    assert "without a quorum" in status_of(job, 1)["cause"]


@pytest.mark.parametrize("middles", [[], ["eu"]])
def test_stop_finishes_the_open_round_and_the_job_can_go_on_later(deploy, middles):
    job = deploy({"eu": 2, "us": 1}, rounds=5, checkpoint_every=100, middles=middles)
    trainers = job.start_all(counting(job, 2))
    job.await_mark("held")
    stop = job.command("stop")
    job.await_event("stopping", round=2)
    job.mark("released")
    assert job.finish(trainers) == dict.fromkeys(job.ids, [2] * 3)
    assert "done after round 2 of 5" in stop.ends(0)
    assert job.model()["w"].tolist() == [2] * 3
    if not middles:
        job.start_aggregator()
        assert job.run(counting(job, 0)) == dict.fromkeys(job.ids, [5] * 3)
        assert [each["round"] for each in job.events("round")] == [1, 2, 3, 4, 5]


def test_a_stop_outlasts_the_aggregator_once_its_round_is_saved(deploy):
    def evaluate(_):
        if job.events("stopping"):
            job.mark("closing")
            job.await_mark("restarted")
        return {"samples": 1}

    def script(_):
        for rnd in fedring.join({"w": np.zeros(3)}, evaluate=evaluate).rounds():
            job.mark("held")
            job.await_event("stopping")
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=FOREVER)
    trainers = job.start_all(script)
    job.await_mark("held")
    stop = job.command("stop")
    job.await_mark("closing")
    stop.kill()
    job.restart_aggregator()
    job.await_event("start", resumed=True)
    job.mark("restarted")
    job.finish(trainers)
    assert [each["round"] for each in job.events("round") + job.events("done")] == [1, 1]


def test_stop_before_the_first_round_ends_everybody(deploy):
    job = deploy({"eu": 2}, aggregator={"shards": 2})
    trainer = job.start("eu/0", counting(job, 0))
    job.await_event("join")
    assert "after round 0" in job.command("stop").ends(0)
    assert trainer.error() == "SystemExit: 0"
    job.finish({})
    assert not job.model_file.exists()


def test_a_resumed_job_that_is_stopped_while_it_gathers_hands_out_its_checkpoint(deploy):
    job = deploy({"eu": 2}, failure_timeout_s=2)
    job.run(counting(job, 0))
    job.job["rounds"] = FOREVER
    job.start_aggregator()
    trainers = {"eu/0": job.start("eu/0", counting(job, 0))}
    wait_for(lambda: len(job.events("join")) == 3, "the trainer")
    assert f"done after round 2 of {FOREVER}" in job.command("stop").ends(0)
    assert job.finish(trainers) == {"eu/0": [2] * 3}


def test_stop_ends_a_job_that_has_lost_its_quorum_and_saves_its_rounds(deploy):
    job = deploy({"eu": 1}, rounds=FOREVER, checkpoint_every=100, failure_timeout_s=2)
    trainer = job.start("eu/0", counting(job, 3))
    job.await_mark("held")
    trainer.kill()
    job.command("stop").ends(0)
    assert job.model()["w"].tolist() == [2] * 3


def test_rounds_that_a_lost_shard_undoes_are_run_again_before_the_stop(deploy):
    job = deploy({"eu": 1}, rounds=FOREVER, checkpoint_every=100, aggregator={"shards": 2})
    shard = job.processes[-1]
    trainers = job.start_all(counting(job, 4))
    job.await_mark("held")
    stop = job.command("stop")
    job.await_event("stopping")
    shard.kill()
    job.await_event("restart")
    job.start_shard(1)
    job.await_event("start", resumed=True)
    job.mark("released")
    assert job.finish(trainers) == {"eu/0": [4] * 3}
    assert "done after round 4" in stop.ends(0)


def test_run_reports_a_script_that_fails_after_a_stop(make_hub):
    hub = make_hub({"eu": 1})
    script = "import fedring, numpy\nfor rnd in fedring.join({'w': numpy.ones(1)}).rounds(): rnd.samples = 1\n1 / 0"
    hub.job["roles"]["trainer"]["command"] = [sys.executable, "-c", script]
    del hub.job["model"]
    hub.write_job()
    run = hub.start("fedring", "run", "job.json", "--out", "out", **WITH_PACKAGE)
    run.says("1 realm, 1 trainer")
    hub.run("fedring", "stop", "job.json", "--broker", re.search(r"mqtt://[^;]+", run.output())[0])
    assert "ZeroDivisionError" in run.ends(1)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "uplink": {"sync": "gradients"},
            "aggregator": {"shards": 2},
            "training": {"optimizer": {"name": "sgd", "lr": 0.1}},
        },
        {"aggregator": {"mode": "async", "target": 1}},
        {"uplink": {"compression": "int8"}},
    ],
    ids=["steps", "async", "compressed"],
)
def test_after_a_stop_in_full_flight_everybody_has_the_saved_model(deploy, settings):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer, evaluate=lambda _: {"samples": 1}).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)
                time.sleep(0.002)
        return model.state_dict()

    job = deploy({"eu": 1, "us": 1}, rounds=FOREVER, ring=None, **settings)
    trainers = job.start_all(script)
    job.await_event("round", round=5)
    job.command("stop").ends(0)
    assert_identical(job.model(), *job.finish(trainers).values())
    last = job.events("round")[-1]["round"]
    assert job.events("stopping")[0]["round"] == job.events("done")[0]["round"] == last
    assert job.events("eval", round=last)[0]["samples"] == 2
    assert not job.events("rejected")


def test_under_tls_only_the_operator_may_stop_a_job(make_hub):
    hub = make_hub({"eu": 1}).open()
    trainer = hub.trainer("eu")
    hub.await_round_of("eu/0")
    request = ["-t", "fedring/clinics/stop", "-m", '{"request": "stop"}', "-V", "5", "-q", "1"]
    for kit in ("viewer", "sites/eu"):
        assert "only the operator" in hub.run("fedring", "stop", "job.json", "--kit", f"kits/{kit}", status=2)
        assert "Not authorized" in hub.run("mosquitto_pub", *hub.client_flags(kit), *request)
        assert "running" in hub.run("fedring", "status", "job.json", "--kit", f"kits/{kit}")

    hub.aggregator.kill()
    hub.run("mosquitto_pub", *hub.client_flags("operator"), *request, "--retain")
    hub.aggregator = hub.start_aggregator()
    hub.aggregator.says("it was retained")
    hub.await_round_of("eu/0")
    assert not hub.events("stopping")
    hub.run("fedring", "stop", "job.json", "--kit", "kits/operator")
    trainer.ends(0)
    assert "the job was stopped" in hub.aggregator.ends(0)
