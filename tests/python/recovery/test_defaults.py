"""What one site, or an operator's housekeeping, cannot do to a job under its default settings."""

import json
import os
import shutil
import time

import numpy as np
import pytest
import torch

import fedring
from deployment import trainers_in, wait_for

pytestmark = pytest.mark.cpu

DEFAULT_QUORUM = {"quorum": None}
TOPOLOGIES = {
    "plain": {},
    "shards": {"aggregator": {"shards": 2, **DEFAULT_QUORUM}},
    "compressed": {"uplink": {"compression": "int8"}},
    "below a middle aggregator": {"middles": ["eu"]},
}


def adding(mistake=lambda rnd, arrays: None, dtype=np.float32, amount=1):
    def script(trainer):
        arrays = {"w": np.zeros(300, dtype), "mean": np.zeros(2, dtype)}
        for rnd in fedring.join(arrays, buffers="mean").rounds():
            rnd.samples = 100
            for each in arrays.values():
                each += amount
            if trainer.startswith("eu/b") and rnd.number == 3:
                mistake(rnd, arrays)

    return script


MISTAKES = {
    "changes a parameter by 1e+30": lambda rnd, arrays: arrays["w"].put(7, -1e30),
    "changes a buffer by 1e+06": lambda rnd, arrays: arrays["mean"].fill(1e6),
    "has a count of samples of 1e+12": lambda rnd, arrays: setattr(rnd, "samples", 10**12),
}


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("cause", MISTAKES)
def test_a_huge_commit_is_left_out_and_the_others_count(deploy, cause, topology):
    job = deploy({"eu/a": 1, "eu/b": 1, "us": 1}, rounds=5, **{"aggregator": DEFAULT_QUORUM, **TOPOLOGIES[topology]})
    job.run(adding(MISTAKES[cause]))
    for tensor in job.model().values():
        np.testing.assert_allclose(tensor, 5, rtol=1e-5)
    (rejected,) = job.events("rejected")
    assert (rejected["trainer"], rejected["round"]) == ("eu/b/0", 3)
    assert cause in rejected["cause"]
    assert job.events("done")[0]["participation"] == {"eu/a": 5, "eu/b": 4, "us": 5}


def test_a_huge_gradient_is_left_out_of_its_step(deploy):
    def script(trainer):
        arrays, gradients = {"w": np.zeros(3)}, {"w": np.zeros(3)}
        for rnd in fedring.join(arrays, gradients=gradients).rounds():
            rnd.samples = 1
            gradients["w"][:] = 1e20 if (trainer, rnd.number) == ("eu/1", 3) else -1
            rnd.reduce()

    steps = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd", "lr": 1}}}
    job = deploy({"eu": 2}, rounds=5, ring=None, aggregator=DEFAULT_QUORUM, **steps)
    job.run(script)
    assert job.model()["w"].tolist() == [5] * 3
    assert [(each["trainer"], each["round"]) for each in job.events("rejected")] == [("eu/1", 3)]


@pytest.mark.parametrize("margin", [100, 0])
def test_a_site_alone_is_judged_by_the_rounds_before_a_resume(deploy, margin):
    job = deploy({"eu/b": 1}, aggregator={"outlier_margin": margin})
    script = adding(lambda rnd, arrays: arrays["w"].fill(1002))
    job.run(script)
    job.job["rounds"] = 4
    job.start_aggregator()
    job.run(script)
    assert job.model()["w"][0] == (3 if margin else 1003)


@pytest.mark.parametrize(
    ("dtype", "amount", "optimizer", "last"),
    [(np.float16, 6000, {"name": "fedavg", "lr": 4}, 2), (np.float32, 1e30, {"name": "fedadam"}, 0)],
    ids=["the cast to fp16", "a moment"],
)
def test_an_overflow_at_the_aggregator_fails_the_job_and_spares_its_checkpoint(deploy, dtype, amount, optimizer, last):
    job = deploy({"eu": 1}, rounds=5, aggregator={"optimizer": optimizer, "shards": 2})
    assert "would put NaN or Inf into the model" in job.start("eu/0", adding(dtype=dtype, amount=amount)).error()
    assert job.aggregator.wait() == 1
    assert json.loads((job.out / "checkpoint/manifest.json").read_text())["progress"]["finished"] == last
    assert all(each.isfinite().all() for each in job.model().values())


def test_one_survivor_of_three_waits_and_the_end_says_who_took_part(relayed):
    job = relayed({"a": 1, "b": 1, "c": 1}).start()
    job.await_round_of_all()
    for name in ("b/0", "c/0"):
        job.processes[name].kill()
    wait_for(lambda: "waiting for b/0, c/0" in job.command("status").ends(0), "the wait to be named")
    before = len(job.events("round"))
    job.start("b/0")
    wait_for(lambda: len(job.events("round")) > before + 2, "further rounds")
    job.stop_and_check()
    rounds = [trainers_in(each) for each in job.events("round")]
    assert min(map(len, rounds)) == 2
    counts = {realm: sum(f"{realm}/0" in each for each in rounds) for realm in "abc"}
    assert job.events("done")[0]["participation"] == counts
    assert f"all {len(rounds)} rounds: c in {counts['c']}, " in job.processes["shard 0"].output()


def test_a_resume_waits_for_a_site_that_had_left_before_the_checkpoint(relayed):
    job = relayed({"a": 1, "b": 1}, aggregator={"quorum": 1}).start()
    job.await_round_of_all()
    job.processes["b/0"].terminate()
    wait_for(lambda: sum(trainers_in(each) == ["a/0"] for each in job.events("round")) > 2, "rounds without it")
    job.processes["shard 0"].terminate()
    job.processes["shard 0"].ends(0)
    job.start("shard 0")
    wait_for(lambda: "waiting for b/0" in job.command("status").ends(0), "the wait to be named")
    job.start("b/0").await_round_of_all()
    (resumed,) = job.events("start", resumed=True)
    assert trainers_in(job.events("round", round=resumed["round"])[0]) == ["a/0", "b/0"]


@pytest.mark.parametrize(
    "rotate",
    [
        lambda path: os.truncate(path, 0),
        lambda path: path.rename(path.with_suffix(".old")),
        lambda path: shutil.rmtree(path.parents[1]) if "audit" in path.parts else path.unlink(),
    ],
    ids=["truncated", "moved", "removed"],
)
def test_a_rotated_log_gets_all_later_records(deploy, rotate):
    def script(trainer):
        arrays = {"w": np.zeros(1)}
        for rnd in fedring.join(arrays).rounds():
            rnd.samples = 1
            arrays["w"] += 1
            if rnd.number == 3:
                job.await_event("round", round=2)
                for log in logs:
                    rotate(log)

    job = deploy({"eu": 1}, rounds=5)
    logs = [job.out / "events.jsonl", job.out / "audit/eu/0.jsonl"]
    job.run(script)
    job.job["rounds"] = 6
    job.start_aggregator()
    job.run(script)
    events, audit = ([json.loads(line) for line in log.read_text().splitlines()] for log in logs)
    assert [each["round"] for each in events if each["event"] == "round"] == [3, 4, 5, 6]
    assert [each["round"] for each in audit if (each["stage"], each["what"]) == ("sent", "commit")] == [3, 4, 5, 6]


@pytest.mark.parametrize("placement", ["ring", "aggregator"])
def test_a_huge_embedding_row_is_left_out(deploy, placement):
    def script(trainer):
        table = fedring.Embedding(1, init="zeros", optimizer={"name": "sgd", "lr": 1}, placement=placement)
        for rnd in fedring.join(torch.nn.ModuleDict({"table": table})).rounds():
            rnd.samples += 1
            (table(torch.tensor([7])).sum() * (1e20 if (trainer, rnd.number) == ("us/0", 3) else -1)).backward()
        return table(torch.tensor([7])).item()

    steps = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd"}}}
    job = deploy({"eu": 1, "us": 1}, sync="gradients", rounds=5, **(steps if placement == "aggregator" else {}))
    assert job.run(script) == {"eu/0": 5, "us/0": 5}
    assert "in an embedding row" in job.events("rejected", trainer="us/0", round=3)[0]["cause"]


def experts(count):
    return {f"model.layers.{i // 768}.mlp.experts.{i % 768}.down_proj.weight": np.zeros(2, "f4") for i in range(count)}


def test_a_model_of_150_000_tensors_trains_in_a_ring(deploy):
    def script(trainer):
        arrays = experts(150_000)
        for rnd in fedring.join(arrays).rounds():
            rnd.samples = 1
            for each in arrays.values():
                each += 1 + int(trainer[-1])
        return {float(each[0]) for each in arrays.values()}

    job = deploy({"eu": 2}, aggregator={"shards": 2})
    assert job.run(script) == {"eu/0": {3}, "eu/1": {3}}
    assert not job.events("leave")


def test_a_model_past_the_limit_of_tensors_is_refused_at_join(deploy):
    trainer = deploy({"eu": 1}).start("eu/0", lambda _: fedring.join(experts(500_001)))
    assert "InputError: the model has 500001 tensors, and the limit is 500000" in trainer.error()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_quick_outlier_does_not_crowd_out_the_others(deploy, mode):
    def script(trainer):
        weights = np.zeros(1)
        for rnd in fedring.join({"w": weights}).rounds():
            rnd.samples = 1
            weights += 1e9 if trainer == "quick/0" and rnd.number > 1 else 1
            if trainer == "slow/0" and rnd.number > 1:
                time.sleep(0.2)

    job = deploy({"quick": 1, "slow": 1}, rounds=4, aggregator={"target": 1, "mode": mode})
    job.run(script)
    assert [trainers_in(each) for each in job.events("round")[2:]] == [["slow/0"]] * 2
    assert 2 < job.model()["w"] <= 4


def test_a_job_whose_every_commit_is_left_out_fails_and_tells_no_site_the_figures(deploy):
    def script(_):
        weights = np.zeros(1)
        for rnd in fedring.join({"w": weights}).rounds():
            rnd.samples = 1
            weights += 1e9 if rnd.number > 1 else 1

    job = deploy({"eu": 1}, rounds=9)
    cause = "outliers have left the model unchanged for 3 rounds; eu/0 was left out as an outlier (outlier_margin)"
    assert cause in job.start("eu/0", script).error()
    assert job.events("failed")[0]["cause"] == cause
    assert "1e+09" in job.events("rejected")[0]["cause"]
    assert job.model()["w"] == 1
