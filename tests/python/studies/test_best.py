"""The best model, the ways to end a job early, and jobs that only evaluate."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import fedring

pytestmark = pytest.mark.cpu

LOSSES = [9, 5, 3, 4, 2, 6, 7, 8, 1, 1, 1]  # Of the model after each round, whose one weight is that round's number.
BEST = {"metric": "loss", "goal": "min"}


def counting(body=lambda run, rnd: None, loss=lambda trainer, number: LOSSES[number]):
    def script(trainer):
        model = {"w": np.zeros(1)}
        run = fedring.join(model, evaluate=lambda _: {"samples": 1, "loss": loss(trainer, int(model["w"][0]))})
        seen = []
        for rnd in run.rounds():
            seen.append(rnd.last_eval)
            body(run, rnd)
            model["w"] += 1
            rnd.samples = 1
        return seen

    return script


def best_of(job):
    weight = load_file(job.out / "best.safetensors")["w"].item()
    assert job.events("done")[-1]["best_round"] == weight
    return weight


@pytest.mark.parametrize(
    ("settings", "rounds", "goal", "expected"),
    [({}, 7, "min", 4), ({"middles": ["a"]}, 8, "min", 8), ({"uplink": {"compression": "bf16"}}, 9, "max", 7)],
)
def test_the_best_model_is_the_one_that_was_evaluated(deploy, settings, rounds, goal, expected):
    aggregator = {"best": BEST | {"goal": goal}, "keep_checkpoints": 1}
    job = deploy({"a": 2, "b": 1}, rounds=rounds, aggregator=aggregator, **settings)
    for seen in job.run(counting()).values():
        assert seen == [None, None, *({"loss": pytest.approx(loss)} for loss in LOSSES[1 : rounds - 1])]
    assert best_of(job) == expected
    assert len(list(job.out.glob("checkpoint/best-*"))) <= 2


def test_patience_ends_the_job_across_a_restart_and_going_back_takes_the_best_back_too(deploy):
    job = deploy({"a": 1, "b": 1}, rounds=10, aggregator={"best": BEST | {"patience": 2}, "keep_checkpoints": 9})
    trainers = job.start_all(counting(lambda run, rnd: rnd.number == 7 and job.await_mark("restarted")))
    job.await_event("round", round=6)
    job.restart_aggregator()
    job.mark("restarted")
    job.finish(trainers)
    assert (job.events("stopping")[0]["by"], job.events("done")[0]["round"], best_of(job)) == ("patience", 7, 4)
    assert "its patience has run out" in job.command("status").ends(0)

    job.start_aggregator()
    assert job.run(counting()) == {"a/0": [], "b/0": []}
    job.job["rounds"] = 3
    job.start_aggregator("--from-round", "3")
    job.run(counting())
    assert best_of(job) == 2


def test_an_evaluation_that_lacks_a_site_is_not_compared(deploy):
    def loss(trainer, number):
        if trainer == "b/0" and number == 2:
            raise RuntimeError("b/0 is gone")
        return 100 + LOSSES[number] if trainer == "b/0" else LOSSES[number]

    job = deploy({"a": 1, "b": 1}, rounds=4, aggregator={"best": BEST | {"patience": 1}})
    job.finish({"a/0": job.start_all(counting(loss=loss))["a/0"]})
    assert [each["compared"] for each in job.events("eval")] == [True, False, False, False]
    assert [(each["trainer"], each["round"]) for each in job.events("warning")] == [("b/0", 2)]
    assert best_of(job) == 1


def test_with_frozen_tensors_and_steps_the_best_model_is_one_whole_file(deploy):
    def script(_):
        model = torch.nn.Linear(1, 1)
        model.weight.requires_grad_(False).fill_(7)
        torch.nn.init.zeros_(model.bias)
        run = fedring.join(model, evaluate=lambda _: {"samples": 1, "loss": LOSSES[int(model.bias)]})
        for rnd in run.rounds():
            model.zero_grad()
            rnd.samples = 1
            (-model.bias.sum()).backward()

    steps = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd", "lr": 1}}}
    job = deploy({"a": 1}, rounds=7, checkpoint_every=2, aggregator={"best": BEST}, **steps)
    job.run(script)
    assert {name: each.item() for name, each in load_file(job.out / "best.safetensors").items()} == {
        "weight": 7,
        "bias": 4,
    }


def test_a_metric_that_never_has_a_value_uses_the_patience_up(deploy, capfd):
    job = deploy({"a": 1}, rounds=10, aggregator={"best": BEST | {"patience": 2}})
    job.run(counting(loss=lambda *_: float("nan")))
    assert job.events("stopping", by="patience", round=3)
    assert 'no model is the best, as no evaluation had a value for "loss"' in capfd.readouterr().err


@pytest.mark.parametrize(("absent", "last_round"), [({}, 2), ({"c": 1}, 4)])
def test_a_misspelt_metric_ends_the_job_with_the_sites_and_the_right_name(deploy, absent, last_round):
    aggregator = {"best": BEST | {"metric": "los"}, "join_wait_s": 2 if absent else 60, "quorum": 2}
    job = deploy({"a": 1, "b": 1} | absent, rounds=10, aggregator=aggregator)
    for trainer in ("a/0", "b/0"):
        job.start(trainer, counting())
    assert job.aggregator.wait() == 1
    (failed,) = job.events("failed")
    assert failed["round"] <= last_round
    assert 'the evaluation at a, b has no such metric; did you mean "loss"?' in failed["cause"]


@pytest.mark.parametrize("settings", [{}, {"middles": ["a"]}], ids=["flat", "tiers"])
def test_one_script_finishes_the_job_for_all(deploy, settings):
    def body(run, rnd):
        if (run.realm, run.index) == ("a", 1) and rnd.last_eval == {"loss": pytest.approx(3)}:
            run.finish()

    job = deploy({"a": 2, "b": 1}, rounds=10, **settings)
    assert set(map(len, job.run(counting(body)).values())) == {4}
    assert job.events("stopping", by="script", trainer="a/1", round=4)
    assert job.model()["w"].item() == job.events("eval")[-1]["round"] == 4


def test_a_break_after_finish_leaves_the_script_with_the_final_model(deploy):
    def script(trainer):
        model = {"w": np.zeros(1)}
        run = fedring.join(model)
        for rnd in run.rounds():
            if rnd.number == 4:
                run.finish()
                break
            model["w"] += trainer == "a/0"
            rnd.samples = 1
        return model["w"].item()

    job = deploy({"a": 1, "b": 1}, rounds=10)
    assert job.run(script) == {"a/0": 1.5, "b/0": 1.5}
    assert job.events("done")[0]["round"] == 4


def test_a_finish_after_the_loop_was_left_is_an_error(deploy):
    def script(_):
        run = fedring.join({"w": np.zeros(1)})
        for _rnd in run.rounds():
            break
        with pytest.raises(fedring.InputError, match="before the break"):
            run.finish()
        return "raised"

    assert deploy({"a": 1}, rounds=10).start("a/0", script).result() == "raised"


def test_a_job_of_no_rounds_evaluates_a_model_at_every_site(deploy, tmp_path):
    save_file({"w": np.array([3.0])}, tmp_path / "given.safetensors")
    job = deploy({"a": 2, "b": 1}, rounds=0, model={"init": str(tmp_path / "given.safetensors")})
    assert set(map(len, job.run(counting()).values())) == {0}
    (result,) = job.events("eval")
    assert (result["round"], result["samples"], result["metrics"]) == (0, 3, {"loss": LOSSES[3]})

    save_file({"w": np.array([4.0])}, tmp_path / "given.safetensors")
    job.start_aggregator()
    assert job.aggregator.wait() == 2

    job = deploy({"a": 1}, rounds=0, model={"init": str(tmp_path / "given.safetensors")})
    job.start_all(lambda _: list(fedring.join({"w": np.zeros(1)}).rounds()))
    assert "no site has evaluated the model" in job.await_event("failed")["cause"]
