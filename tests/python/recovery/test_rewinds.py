"""Kept checkpoints, and going back to one with --from-round."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import fedring
from deployment import wait_for
from recommending import export

pytestmark = pytest.mark.cpu


def counting(job, amount=1, hold_at=None):
    """Each round adds `amount` to the model, to a local tensor and to a key in a shared and in a local table."""

    def script(trainer):
        dense = torch.nn.ParameterDict({name: torch.nn.Parameter(torch.zeros(1)) for name in ("w", "own")})
        model, key = torch.nn.ModuleDict({"dense": dense}), torch.tensor([7])
        for name in ("shared", "local"):
            model[name] = fedring.Embedding(1, init="zeros", optimizer={"name": "sgd", "lr": 1}, local=name == "local")
        optimizer = torch.optim.SGD(dense.parameters(), lr=1)

        def values():
            return [dense["w"], dense["own"], model["shared"](key), model["local"](key)]

        for rnd in fedring.join(model, optimizer, local="dense.own").rounds():
            if rnd.number == hold_at and trainer == "us/0":
                job.mark("held")
                job.await_mark("released")
            rnd.samples += 1
            optimizer.zero_grad()
            (-amount * sum(each.sum() for each in values())).backward()
            optimizer.step()
        return [each.item() for each in values()]

    return script


def kept_by(job):
    return sorted(
        int(each.name.split(".")[0][6:]) for each in (job.out / "checkpoint").glob("round-*[0-9].safetensors")
    )


def rounds_of(job, kind):
    return [each["round"] for each in job.events(kind)]


@pytest.mark.parametrize("shards", [1, 3])
def test_the_model_the_rows_and_each_sites_state_go_back(deploy, shards):
    job = deploy({"eu": 2, "us": 1}, sync="gradients", rounds=8, aggregator={"shards": shards})
    job.run(counting(job))
    assert kept_by(job) == [6, 7, 8]
    job.job["rounds"] = 10
    job.start_aggregator("--from-round", "6")
    assert job.run(counting(job, amount=2)) == {trainer: pytest.approx([6 + 4 * 2] * 4) for trainer in job.ids}
    assert kept_by(job) == [8, 9, 10]
    assert (rounds_of(job, "round"), rounds_of(job, "done")) == (list(range(1, 11)), [10])
    assert export(job.out)["shared"]["values"].item() == pytest.approx(14)
    assert not list(job.out.glob("s*/**/rewound*/*/*"))


def test_nothing_is_lost_until_a_new_round_is_safe(deploy):
    job = deploy({"eu": 1, "us": 1}, sync="gradients", rounds=8, aggregator={"quorum": None})
    job.run(counting(job))
    model, log = job.model_file.read_bytes(), job.events("round")
    job.start_aggregator("--from-round", "6")
    job.start_all(counting(job, amount=2, hold_at=7))
    job.await_mark("held")
    wait_for(lambda: list((job.out / "state/eu/0").glob("rewound-state/*/round-7.*")), "a state to be set aside")
    wait_for((job.out / "state/eu/0/round-7.state").exists, "the other site's new state")
    job.close()
    assert (kept_by(job), rounds_of(job, "round")) == ([6, 7, 8], [1, 2, 3, 4, 5, 6])

    job.start_hub("--from-round", "7")
    assert job.run(counting(job)) == {trainer: [8] * 4 for trainer in job.ids}
    assert job.model_file.read_bytes() == model
    assert job.events("round")[:7] == log[:7]


def test_a_site_that_was_away_goes_back_when_it_returns(deploy):
    job = deploy({"eu": 1, "us": 1}, sync="gradients", rounds=8, aggregator={"join_wait_s": 2})
    job.run(counting(job))
    before = len([each for each in job.events("round")[:6] if len(each["commits"]) == 2])
    job.job["rounds"] = 9
    job.start_aggregator("--from-round", "6")
    job.finish({"eu/0": job.start("eu/0", counting(job))})
    job.job["rounds"], job.job["roles"]["aggregator"]["join_wait_s"] = 10, 60
    job.start_aggregator()
    finals = job.run(counting(job))
    assert finals["us/0"] == [10, before + 1, 10, before + 1]


def test_living_trainers_follow_a_rewind(deploy):
    job = deploy({"eu": 2, "us": 1}, sync="gradients", rounds=8)
    trainers = job.start_all(counting(job, hold_at=6))
    job.await_mark("held")
    job.aggregator.terminate()
    job.aggregator.wait()
    job.start_aggregator("--from-round", "3")
    job.await_event("start", round=4)
    job.mark("released")
    assert job.finish(trainers) == {trainer: [8] * 4 for trainer in job.ids}


def test_run_goes_back_and_names_the_rounds_that_it_has(make_hub):
    hub = make_hub({"eu": 1}, rounds=9, checkpoint_every=2, aggregator={"keep_checkpoints": 4})
    run = ["fedring", "run", "job.json", "--out", "out"]
    assert "it has none" in hub.run(*run, "--from-round", 0, status=2)
    hub.run(*run)
    assert "it has 4, 6, 8 and 9" in hub.run(*run, "--from-round", 5, status=2).replace("8, 9", "8 and 9")
    hub.job["rounds"] = 6
    hub.write_job()
    hub.run(*run, "--from-round", 4)
    assert [each["round"] for each in hub.events("round")] == [1, 2, 3, 4, 5, 6]
    np.testing.assert_equal(load_file(hub.folder / "out/model.safetensors")["tensors.0"], 6)
    assert json.loads((hub.folder / "out/checkpoint/manifest.json").read_text())["progress"]["kept"]["rounds"] == [4, 6]
