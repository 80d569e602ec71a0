"""A site's own state across crashes, stops and resumes. The reference is always the undisturbed job's bits."""

import os
import random
import shutil
import signal
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import fedring
from deployment import wait_for
from training import assert_identical, batches_of, dataset_of, mlp, seed_for, step

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = 45
TOPOLOGIES = {
    "no ring": {"ring": None},
    "weights": {},
    "gradients": {"sync": "gradients"},
}
FURTHER_TOPOLOGIES = {
    "rare checkpoints": {"sync": "gradients", "checkpoint_every": 4},
    "compressed tiers": {"uplink": {"compression": "int8"}, "middles": ["eu"]},
    "steps": {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "adamw"}}, "checkpoint_every": 3},
}


def personalised(job, hold_at=None, stall_at=None):
    """Return a script with AdamW, a cosine schedule, dropout, a shuffled loader read by steps, and a local head."""

    def script(trainer):
        seed_for(trainer)
        model = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * ROUNDS)
        loader = DataLoader(dataset_of(trainer), batch_size=5, shuffle=True)
        steps = 1 if "sync" in job.job["channels"]["uplink"] else 4 - int(trainer[-1])
        for rnd in fedring.join(model, optimizer, state=[scheduler], local="3").rounds():
            if rnd.number == hold_at:
                job.mark(f"held at {hold_at}")
                job.await_mark(f"released at {hold_at}")
            if rnd.number == stall_at:
                job.await_mark("never")
            for batch in rnd.batches(loader, steps=steps):
                step(model, optimizer, batch)
                scheduler.step()
        return model.state_dict()

    return script


def assert_same_end(job, finals, undisturbed, undisturbed_finals):
    assert job.model_file.read_bytes() == undisturbed.model_file.read_bytes()
    assert_identical(finals, undisturbed_finals)
    assert [each["round"] for each in job.events("round")] == list(range(1, job.job["rounds"] + 1))


@pytest.mark.parametrize("name", [*TOPOLOGIES, *FURTHER_TOPOLOGIES])
def test_a_job_that_is_stopped_or_killed_again_and_again_ends_as_an_undisturbed_one(deploy, name):
    def make():
        return deploy({"eu": 2, "us": 2}, rounds=ROUNDS, **{**TOPOLOGIES, **FURTHER_TOPOLOGIES}[name])

    undisturbed = make()
    finals = undisturbed.run(personalised(undisturbed))
    assert not torch.equal(finals["eu/0"]["3.weight"], finals["eu/1"]["3.weight"])
    seconds = np.median([each["seconds"] for each in undisturbed.events("round")])

    stopped = make()
    trainers = stopped.start_all(personalised(stopped, hold_at=7))
    stopped.await_mark("held at 7")
    stopped.command("stop")
    stopped.await_event("stopping")
    stopped.mark("released at 7")
    stopped.finish(trainers)
    assert stopped.events("done")[0]["round"] < ROUNDS
    stopped.close()
    stopped.start_hub()
    assert_same_end(stopped, stopped.run(personalised(stopped)), undisturbed, finals)

    killed, moments = make(), random.Random(0)
    for incarnation in range(20 if name in TOPOLOGIES else 6):
        starts, hold_at = len(killed.events("start")), ROUNDS * (incarnation + 1) // 21
        # The stall keeps each incarnation from running past the next one's `hold_at`.
        killed.start_all(personalised(killed, hold_at, stall_at=hold_at + 2))
        wait_for(lambda starts=starts: len(killed.events("start")) > starts, "the first round")
        if moments.random() < 0.8:  # Otherwise the kill comes while the trainers load their state.
            killed.await_mark(f"held at {hold_at}")
            killed.mark(f"released at {hold_at}")
        time.sleep(moments.uniform(0, 2 * seconds))
        killed.close()
        killed.start_hub()
    assert_same_end(killed, killed.run(personalised(killed)), undisturbed, finals)
    states, models = (killed.out / "state/us/1").glob("*.state"), (killed.out / "checkpoint").glob("*[0-9].safetensors")
    assert len(kept := {each.stem for each in models}) == 3
    assert {each.stem for each in states} == kept


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_living_trainers_go_back_with_an_aggregator_that_has_lost_rounds(deploy, name):
    undisturbed, job = (deploy({"eu": 2}, rounds=9, checkpoint_every=4, **TOPOLOGIES[name]) for _ in range(2))
    trainers = job.start_all(personalised(job, hold_at=7))
    job.await_mark("held at 7")
    wait_for(
        lambda: (
            [p.name for p in sorted((job.out / "state/eu/0").glob("round-*"))]
            == [f"round-{k}.state" for k in (0, 4, 6)]
        ),
        "clean-up",
    )
    job.restart_aggregator()
    job.await_event("start", resumed=True)
    job.mark("released at 7")
    assert_same_end(job, job.finish(trainers), undisturbed, undisturbed.run(personalised(undisturbed)))


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_member_that_comes_back_has_its_own_head_and_its_peers_schedule(deploy, sync):
    def script(trainer, dies=False):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        loader, seen = batches_of(trainer, range(1, 9)), []
        for rnd in fedring.join(model, optimizer, state=[scheduler], local="3").rounds():
            if dies and rnd.number == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            if rnd.number == 4:
                job.await_event("join", trainer="eu/1", round=4)
            for batch in rnd.batches(loader, steps=1):
                step(model, optimizer, batch)
                seen.append(len(batch[0]))
            scheduler.step()
        return seen, [optimizer.state[model[i].weight]["step"].item() for i in (0, 3)], scheduler.last_epoch

    job = deploy({"eu": 2}, sync=sync, rounds=6)
    trainers = job.start_all(lambda trainer: script(trainer, trainer == "eu/1"))
    job.await_event("round", round=3)
    trainers["eu/1"] = job.start("eu/1", script)
    assert job.finish(trainers)["eu/1"] == ([3, 4], [6 if sync == "gradients" else 4, 4], 6)


def test_a_member_that_dies_with_the_hub_keeps_the_round_that_its_peer_commits_for_it(deploy):
    def script(trainer):
        arrays = {"w": np.zeros(1), "head": np.zeros(1)}
        for rnd in fedring.join(arrays, local="head").rounds():
            if (trainer, rnd.number) == ("us/0", 3):
                job.await_mark("restarted")
            rnd.samples = 1
            arrays["head"] += 1
            arrays["w"] += arrays["head"]
        return arrays["head"].item(), arrays["w"].item()

    job = deploy({"eu": 2, "us": 1}, rounds=5)
    trainers = job.start_all(script)
    audit = job.out / "audit/eu/0.jsonl"
    wait_for(lambda: audit.exists() and '"round":3' in audit.read_text(), "the ring's commit")
    for process in (job.aggregator, trainers["eu/1"]):
        process.kill()
        process.wait()
    trainers["eu/1"] = job.start("eu/1", script)
    job.start_aggregator()
    job.await_event("start", resumed=True)
    job.mark("restarted")
    assert job.finish(trainers)["eu/1"] == (5, pytest.approx(15))


def test_a_trainer_that_is_always_late_loads_its_saved_state_once(deploy):
    def script(trainer):
        arrays, seen = {"w": np.zeros(1), "head": np.zeros(1)}, []
        for rnd in fedring.join(arrays, local="head").rounds():
            rnd.samples = 1
            arrays["head"] += 1
            seen.append(arrays["head"].item())
            if trainer == "us/0":
                job.mark(f"late in {rnd.number}")
                wait_for(lambda rnd=rnd: not rnd.wanted, "the round to close")
            else:
                job.await_mark(f"late in {rnd.number}")
        return seen

    job = deploy({"eu": 1, "us": 1}, aggregator={"target": 1})
    job.run(script)
    job.job["rounds"] = 5
    job.start_aggregator()
    assert job.run(script)["us/0"] == [3, 4, 5]


def counting(trainer):
    arrays = {"w": np.zeros(1), "own": np.zeros(2)}
    for rnd in fedring.join(arrays, local="own").rounds():
        rnd.samples = 1
        arrays["w"] += 1
        arrays["own"] += 0.123456789
    return arrays["own"].tolist()


@pytest.fixture
def resumed(deploy):
    job = deploy({"eu": 1})
    job.run(counting)
    job.job["rounds"] = 4
    job.start_aggregator()
    job.file = job.out / "state/eu/0/round-2.state"
    return job


def test_local_arrays_are_kept_at_the_site_alone_and_not_as_a_pickle(resumed):
    number = np.float64(0.123456789 * 2).tobytes()
    assert [each for each in resumed.out.rglob("*") if each.is_file() and number in each.read_bytes()] == [resumed.file]
    assert resumed.file.read_bytes()[:8] == b"fsta\1\0\0\0"
    assert resumed.run(counting) == {"eu/0": pytest.approx([4 * 0.123456789] * 2)}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is damaged: it is truncated"),
        (lambda data: b"", "is damaged: it is truncated"),
        (lambda data: data[:-1] + b"?", "is damaged: it does not match its checksum"),
        (lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:], "is damaged: its header does not match"),
        (lambda data: data[:4] + b"\2" + data[5:], "it has format version 2"),
    ],
)
def test_a_damaged_state_is_refused_by_name_and_left_as_it_is(resumed, damage, message):
    whole = resumed.file.read_bytes()
    resumed.file.write_bytes(damage(whole))
    error = resumed.start("eu/0", counting).error()
    assert error.startswith("InputError")
    assert f"{resumed.file}: " in error
    assert message in error
    assert resumed.file.read_bytes() == damage(whole)
    resumed.file.write_bytes(whole)
    assert resumed.run(counting) == {"eu/0": pytest.approx([4 * 0.123456789] * 2)}


def test_the_state_of_another_run_is_refused_by_name_and_left_as_it_is(resumed, deploy):
    other = deploy({"eu": 1})
    shutil.copytree(resumed.out / "state", other.out / "state")
    error = other.start("eu/0", counting).error()
    assert f"{other.out}/state/eu/0/round-0.state: this saved state is of another run" in error
    assert (other.out / "state/eu/0/round-2.state").read_bytes() == resumed.file.read_bytes()


def test_a_missing_state_is_said_once(resumed, capfd):
    assert "no saved state" not in capfd.readouterr().err
    shutil.rmtree(resumed.out / "state")
    assert resumed.run(counting) == {"eu/0": pytest.approx([2 * 0.123456789] * 2)}
    assert capfd.readouterr().err.count("has no saved state") == 1
