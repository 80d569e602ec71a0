"""`site_dp` and Opacus: the noise that is really added, and what is charged for it."""

import itertools
import json
import re

import numpy as np
import opacus
import pytest
import torch
from opacus.accountants import RDPAccountant
from torch.utils.data import DataLoader, TensorDataset

import fedring
import schema
from deployment import BUILD, Process

pytestmark = [pytest.mark.cpu, pytest.mark.filterwarnings("ignore::UserWarning")]

SIZE = 200_000


def epsilon_of(noise, count, delta=1e-5, rate=1, then=()):
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, count), *then]
    return max(accountant.get_epsilon(delta, alphas=list(range(2, 257))), 0)


def validate(folder, status=0, aggregator=(), uplink=(), realms="abc", **settings):
    roles = {"aggregator": dict(aggregator), "trainer": {"realms": dict.fromkeys(realms, 1)}}
    job = {"version": 1, "name": "j", "rounds": 1, "roles": roles, "model": {"name": "synthetic"}}
    job["channels"] = {"uplink": {"pair": ["trainer", "aggregator"], **dict(uplink)}}
    (folder / "job.json").write_text(json.dumps(job | settings))
    return Process([BUILD / "bin/fedring", "validate", folder / "job.json"], folder / "log").ends(status)


def test_validate_prints_the_epsilon_that_another_accountant_gives(tmp_path):
    for noise, rounds, delta in itertools.product([0.5, 1, 5, 50], [1, 30, 10_000], [1e-3, 1e-5, 1e-9]):
        output = validate(tmp_path, rounds=rounds, privacy={"site_dp": {"clip": 1, "noise": noise, "delta": delta}})
        printed = float(re.search(r"epsilon ([\d.]+)", output)[1])
        assert printed == pytest.approx(epsilon_of(noise, rounds, delta), abs=1e-3)


SECURE, NOISED = {"secure_aggregation": True}, {"site_dp": {"clip": 1, "noise": 1}}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"privacy": SECURE, "realms": "ab"}, "it hides a site among 3 to 256 sites"),
        ({"privacy": {"secure_aggregation": {"threshold": 3}}, "realms": "abcdef"}, "over half"),
        ({"privacy": SECURE, "aggregator": {"quorum": 2}}, "needs 3 sites in a round"),
        ({"privacy": SECURE, "aggregator": {"select": {"count": 2}}}, "needs 3 sites in a round"),
        ({"privacy": SECURE, "aggregator": {"rule": {"name": "median"}}}, "another rule than the mean"),
        ({"privacy": SECURE, "aggregator": {"mode": "async"}}, "the asynchronous mode"),
        ({"privacy": NOISED, "uplink": {"compression": "int8"}}, "compression"),
        ({"privacy": NOISED, "uplink": {"sync": "gradients"}}, "syncs gradients"),
        ({"privacy": NOISED, "aggregator": {"best": {"metric": "loss", "goal": "min"}}}, "would not be private"),
        ({"privacy": {"site_dp": {"clip": 1, "noise": 1, "max_epsilon": 4}}}, "one round spends 4.753"),
        ({"aggregator": {"rule": {"name": "trimmed_mean"}}}, "nothing would be trimmed"),
        ({"aggregator": {"command": ["rule"], "shards": 2}}, "gets whole tensors"),
    ],
)
def test_validate_refuses_what_would_break_a_guarantee(tmp_path, settings, cause):
    assert cause in validate(tmp_path, 2, **settings)


def pushing(trainer):
    """Site a pushes the first number far, b the second a little, and c nothing."""
    model = {"w": np.zeros(SIZE, np.float32), "seen": np.zeros(1)}
    for rnd in fedring.join(model, buffers="seen").rounds():
        model["w"][:2] += {"a": [500, 0], "b": [0, 1]}.get(trainer[0], 0)
        model["seen"] += 1
        rnd.samples = 1000 if trainer == "b/0" else 1
    return model["seen"].item()


@pytest.mark.parametrize("is_secure", [False, True])
def test_deltas_are_clipped_and_weigh_alike_and_the_noise_is_as_claimed_and_never_the_same(
    deploy, deploy_securely, is_secure
):
    privacy = {"site_dp": {"clip": 2, "noise": 1e-3}, "secure_aggregation": is_secure}
    models = []
    for shards in (1, 2):
        start = deploy_securely if is_secure else deploy
        job = start({"a": 2, "b": 1, "c": 1}, rounds=1, ring=None, privacy=privacy, aggregator={"shards": shards})
        assert set(job.run(pushing).values()) == {1}
        assert list(job.model()) == ["w"]
        models.append(job.model()["w"].numpy())
    deviation = 1e-3 * 2 / 3 * (1.5**0.5 if is_secure else 1)
    for weights in models:
        np.testing.assert_allclose(weights[:2], [2 / 3, 1 / 3], atol=7 * deviation)
        noise = weights[2:] / deviation
        assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.015)
        assert (noise**4).mean() == pytest.approx(3, abs=0.2)
        assert max(abs(np.corrcoef(noise[lag:], noise[:-lag])[0, 1]) for lag in (1, 2, 8192)) < 0.015
    assert abs(np.corrcoef(*(each[2:] for each in models))[0, 1]) < 0.015


def test_the_budget_ends_the_job_and_going_back_refunds_nothing(deploy):
    site_dp = {"clip": 1, "noise": 5, "max_epsilon": epsilon_of(5, 4) + 0.01}
    job = deploy({"a": 1, "b": 1}, rounds=10, privacy={"site_dp": site_dp})
    job.run(pushing)
    spent = [each["privacy"] for each in job.events("round")]
    assert spent == [{"epsilon": pytest.approx(epsilon_of(5, count)), "delta": 1e-5} for count in (1, 2, 3, 4)]
    assert job.events("stopping", by="budget", round=4)
    schema.check_output(job.out)
    assert "would pass its max_epsilon" in job.command("status").ends(0)

    job.start_aggregator("--from-round", "2")
    job.run(pushing)
    assert job.events("done")[-1]["round"] == 2
    site_dp["max_epsilon"] = epsilon_of(5, 5) + 0.01
    job.start_aggregator()
    job.run(pushing)
    assert (job.events("round")[-1]["round"], job.events("done")[-1]["round"]) == (3, 3)
    assert job.events("round")[-1]["privacy"]["epsilon"] == pytest.approx(epsilon_of(5, 5))

    (job.out / "privacy.json").unlink()
    job.start_aggregator()
    assert job.aggregator.wait() == 2


def dp_sgd(reveal=False, before=lambda trainer, rnd: None):
    """The gradients are 0, so the model is all noise. A round is 4 steps of 10 expected samples."""

    def script(trainer):
        torch.manual_seed(int(trainer[-1]))
        model = torch.nn.Sequential(torch.nn.Linear(50_000, 1, bias=False), torch.nn.Identity())
        torch.nn.init.zeros_(model[0].weight)
        model[1].register_buffer("level", torch.zeros(1))
        model, optimizer, loader = opacus.PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=1),
            data_loader=DataLoader(TensorDataset(torch.zeros(40, 50_000)), batch_size=10),
            noise_multiplier=2,
            max_grad_norm=1,
        )
        for rnd in fedring.join(model, optimizer, reveal=reveal).rounds():
            before(trainer, rnd)
            for (x,) in rnd.batches(loader):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()
                rnd.report(loss=1)

    return script


@pytest.mark.parametrize(("ring", "sync"), [(None, "weights"), ({}, "weights"), ({}, "gradients")])
def test_opacus_sends_its_epsilon_and_nothing_without_noise_also_when_a_member_dies(deploy, ring, sync):
    def die(trainer, rnd):
        if (trainer, rnd.number) == ("eu/1", 2):
            raise RuntimeError("eu/1 is gone")

    job = deploy({"eu": 2}, ring=ring, sync=sync)
    job.finish({"eu/0": job.start_all(dp_sgd(before=die))["eu/0"]})
    assert [each["samples"] for each in job.events("round")] == [80, 40]
    for each in job.events("round"):
        epsilon = pytest.approx(epsilon_of(2, 4 * each["round"], rate=0.25), rel=0.02)
        assert each["commits"][0]["metrics"] == {"epsilon": epsilon}
    assert list(job.model()) == ["0.weight"]
    assert job.model()["0.weight"].std() == pytest.approx(2 / 10 * (4 / 2 + 4) ** 0.5, rel=0.02)


def test_a_script_may_reveal_the_rest_and_a_repeated_round_is_charged_and_has_new_noise(deploy):
    job = deploy({"eu": 1})
    job.run(dp_sgd(reveal=True))
    first = job.model()
    assert "1.level" in first
    assert job.events("round")[0]["metrics"]["loss"] == 1
    assert {each["samples"] for each in job.events("round")} != {40}
    job.start_aggregator("--from-round", "1")
    job.run(dp_sgd(reveal=True))
    spent = epsilon_of(2, 4, rate=0.25, then=[(2**0.5, 0.25, 4)])  # Round 2 may have had the same batches twice.
    assert job.events("round")[-1]["metrics"]["epsilon"] == pytest.approx(spent, rel=0.02)
    assert (job.model()["0.weight"] - first["0.weight"]).std() == pytest.approx(2 / 10 * 8**0.5, rel=0.02)
