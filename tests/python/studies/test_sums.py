"""`run.sum` against NumPy on the joined data."""

import json
import os
import signal
import zlib

import numpy as np
import pytest
import torch

import fedring
from deployment import wait_for

pytestmark = pytest.mark.cpu


def data_of(trainer):
    generator = np.random.default_rng(zlib.crc32(trainer.encode()))
    return generator.normal(1000, 3, (generator.integers(1, 200), 4))


def join():
    return fedring.join({"w": np.zeros(1)}, gradients={"w": np.zeros(1)})


def train(run, body=lambda rnd: None):
    results = []
    for rnd in run.rounds():
        results.append(body(rnd))
        rnd.samples = 1
        rnd.reduce()
    return results


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ring": None, "aggregator": {"shards": 2}},
        {"sync": "gradients"},
        {"middles": ["eu"]},
        {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd"}}},
    ],
    ids=["rings", "shards", "gradients", "tiers", "steps"],
)
def test_sums_before_and_in_rounds_are_those_of_the_joined_data(deploy, settings):
    def script(trainer):
        run, x = join(), data_of(trainer)
        counts = np.histogram(x[:, 0], np.linspace(980, 1020, 9))[0]
        first = run.sum(n=len(x), s=x.sum(0), counts=counts, gram=torch.from_numpy(x.T @ x), none=np.zeros((0, 2)))
        second = run.sum(squares=((x - first["s"] / first["n"]) ** 2).sum(0))
        later = train(run, lambda rnd: [run.sum(n=len(x) * rnd.number)["n"], run.sum(one=True)["one"]])
        return dict(first), first.trainers, second["squares"], later

    job = deploy({"eu": 2, "us": 1}, **settings)
    x = np.concatenate([data_of(trainer) for trainer in job.ids])
    results = list(job.run(script).values())
    for first, trainers, squares, later in results:
        assert (first["n"], type(first["n"]), trainers) == (len(x), int, job.ids)
        np.testing.assert_allclose(first["s"], x.sum(0), rtol=1e-14)
        np.testing.assert_allclose(first["gram"], x.T @ x, rtol=1e-14)
        np.testing.assert_allclose(np.sqrt(squares / len(x)), x.std(0), rtol=1e-12)
        assert first["counts"].tolist() == np.histogram(x[:, 0], np.linspace(980, 1020, 9))[0].tolist()
        assert first["s"].tobytes() == results[0][0]["s"].tobytes()
        assert later == [[len(x), 3], [2 * len(x), 3]]
    assert [(each["round"], each["number"]) for each in job.events("sum")] == [(r, n) for r in range(3) for n in (1, 2)]
    audit = map(json.loads, (job.out / "audit/eu/1.jsonl").read_text().splitlines())
    assert next(each for each in audit if each["what"] == "sum")["tensors"] == ["counts", "gram", "n", "none", "s"]


def test_a_late_trainer_a_restarted_one_and_a_restarted_hub_all_have_the_first_answer(deploy):
    def script(trainer):
        run = join()
        totals = run.sum(n=len(data_of(trainer)))
        train(run, lambda rnd: rnd.number == 2 and job.await_mark("all are back"))
        return totals["n"], totals.trainers

    job = deploy({"a": 1, "b": 1, "c": 1}, rounds=3, aggregator={"quorum": 2, "join_wait_s": 2})
    trainers = {trainer: job.start(trainer, script) for trainer in ("a/0", "b/0")}
    job.await_event("round", round=1)
    trainers["b/0"].kill()
    job.restart_aggregator()
    trainers |= {trainer: job.start(trainer, script) for trainer in ("b/0", "c/0")}
    job.await_event("join", trainer="c/0")
    wait_for(lambda: len(job.events("join", trainer="b/0")) == 2, "b/0 to be back")
    job.mark("all are back")
    assert list(job.finish(trainers).values()) == [(len(data_of("a/0")) + len(data_of("b/0")), ["a/0", "b/0"])] * 3
    assert len(job.events("sum")) == 1
    assert '"sum"' not in (job.out / "audit/c/0.jsonl").read_text()


@pytest.mark.parametrize("other", ["dies", "skips the sum"])
def test_a_sum_in_a_round_does_not_wait_for_a_trainer_that(deploy, other):
    def script(trainer):
        def body(rnd):
            if trainer != "c/0":
                return run.sum(n=1).trainers
            if other == "dies":
                os.kill(os.getpid(), signal.SIGKILL)

        run = join()
        return train(run, body)

    job = deploy({"a": 1, "b": 1, "c": 1}, aggregator={"quorum": 2})
    trainers = job.start_all(script)
    del trainers["c/0"]
    assert list(job.finish(trainers).values()) == [[["a/0", "b/0"]] * 2] * 2


def test_a_sum_that_too_few_trainers_make_is_refused(deploy):
    def script(trainer):
        run = join()
        if trainer == "a/0":
            run.sum(n=1)
        train(run)

    job = deploy({"a": 1, "b": 1}, aggregator={"quorum": 2})
    assert "b/0 has gone on without it, so it has no quorum" in job.start_all(script)["a/0"].error()


def test_shapes_that_differ_end_the_job_and_name_both_sites(deploy):
    job = deploy({"a": 1, "b": 1})
    trainers = job.start_all(lambda trainer: join().sum(s=np.zeros(3 if trainer == "a/0" else 4)))
    assert job.aggregator.wait() == 1
    for cause in [job.events("failed")[0]["cause"], *(each.error() for each in trainers.values())]:
        assert 'a/0 has "s" of shape [3]' in cause
        assert 'b/0 has "s" of shape [4]' in cause


def test_what_cannot_be_summed_is_refused_before_it_leaves(deploy):
    def script(_):
        run = join()
        for value, words in [
            (np.nan, "NaN or Inf"),
            ("text", "real numbers"),
            ([[1], [1, 2]], "real numbers"),
            (2**53, "2\\^53"),
            (np.zeros(2**17 + 1), "the limit is 131072"),
        ]:
            with pytest.raises(fedring.InputError, match=words):
                run.sum(x=value)
        large = np.random.default_rng(0).normal(size=2**17)
        assert (run.sum(x=large)["x"] == large).all()
        train(run)
        with pytest.raises(fedring.InputError, match="the job is over"):
            run.sum(x=1)

    job = deploy({"a": 1})
    job.run(script)
    assert len(job.events("sum")) == 1
