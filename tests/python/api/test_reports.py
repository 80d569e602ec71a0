"""Metrics, and the warnings about rounds that do nothing."""

import math

import numpy as np
import pytest
import torch

import fedring
from training import batches_of, loss_of, mlp, pooled, step

SIZES = {"eu/de/0": [9, 9, 1], "eu/de/1": [2], "us/0": [4, 7]}


@pytest.mark.parametrize(
    "topology",
    [{}, {"sync": "gradients"}, {"middles": ["eu"]}, {"ring": None}],
    ids=["weights", "gradients", "tiers", "alone"],
)
@pytest.mark.parametrize("counted", ["by batches", "after each report"])
def test_reports_for_each_batch_give_the_mean_over_all_samples(deploy, counted, topology):
    def script(trainer):
        model = mlp()
        for rnd in fedring.join(model).rounds():
            batches = batches_of(trainer, SIZES[trainer])
            for i, batch in enumerate(rnd.batches(batches) if counted == "by batches" else batches):
                loss = loss_of(model, batch)
                rnd.report(loss=loss, some=math.nan if i == 1 else len(batch[0]))
                if counted == "after each report":
                    rnd.samples += len(batch[0])
                loss.backward()
            if trainer == "us/0":
                rnd.report(once=3)

    job = deploy({"eu/de": 2, "us": 1}, rounds=2, **topology)
    job.run(script)
    everything = pooled([batch for trainer, sizes in SIZES.items() for batch in batches_of(trainer, sizes)])
    first = job.events("round")[0]
    assert first["metrics"] == pytest.approx({"loss": loss_of(mlp(), everything).item(), "some": 102 / 16, "once": 3})
    assert first["metric_samples"] == {"loss": 32, "some": 16, "once": 11}
    assert first["commits"][-1]["metric_samples"] == {"some": 4}
    assert sorted(job.warnings('NaN or Inf for metric "some"')) == [("eu/de/0", 1), ("us/0", 1)]


def test_reports_after_one_count_share_its_samples(deploy):
    def script(_):
        for rnd in fedring.join({"w": np.zeros(1)}).rounds():
            rnd.samples = 30
            for value in (1, 2, 6):
                rnd.report(loss=value)

    job = deploy({"eu": 1}, rounds=1)
    job.run(script)
    assert job.events("round")[0]["metrics"] == {"loss": 3}


def test_an_evaluation_says_whose_metric_is_not_finite_and_what_the_rest_covers(deploy):
    def script(trainer):
        result = {"samples": 10 if trainer == "eu/0" else 90, "loss": 1, "auc": 0.5 if trainer == "eu/0" else math.inf}
        for rnd in fedring.join({"w": np.zeros(1)}, evaluate=lambda _: result).rounds():
            rnd.samples = 1

    job = deploy({"eu": 2, "us": 1}, rounds=3)
    job.run(script)
    last = job.events("eval")[-1]
    assert (last["metrics"], last["metric_samples"]) == (
        pytest.approx({"loss": 1, "auc": 0.5}),
        {"loss": 190, "auc": 10},
    )
    assert last["realms"]["eu"]["metric_samples"] == {"auc": 10}
    assert sorted(job.warnings('evaluation gave NaN or Inf for metric "auc"')) == [("eu/1", 2), ("us/0", 2)]


STEPS = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd", "lr": 0.1}}, "ring": None}


@pytest.mark.parametrize(
    "topology", [{}, {"sync": "gradients"}, {"middles": ["eu"]}, STEPS], ids=["weights", "gradients", "tiers", "steps"]
)
def test_a_trainer_without_samples_is_named_each_time_that_it_runs_dry(deploy, topology):
    def script(trainer):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            rnd.samples += 4 * (trainer != "eu/1" or rnd.number == 3)
            if rnd.samples:
                step(model, optimizer, batches_of(trainer, [4])[0])

    job = deploy({"eu": 2, "us": 1}, rounds=5, **topology)
    job.run(script)
    assert job.warnings("") == job.warnings("it has no samples") == [("eu/1", 1), ("eu/1", 4)]


@pytest.mark.parametrize("mistake", ["optimizer of another model", "no step", "a rate of 0"])
def test_a_commit_that_changes_no_parameter_is_named_although_its_statistics_move(deploy, mistake):
    def script(trainer):
        model, errs = mlp(batch_norm=True), trainer == "eu/1"
        stepped = mlp() if errs and mistake == "optimizer of another model" else model
        optimizer = torch.optim.SGD(stepped.parameters(), lr=0 if errs and mistake == "a rate of 0" else 0.1)
        for rnd in fedring.join(model).rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                loss_of(model, batch).backward()
                if not errs or mistake != "no step":
                    optimizer.step()

    job = deploy({"eu": 2})
    job.run(script)
    assert job.warnings("") == job.warnings("changes no parameter") == [("eu/1", 1)]
