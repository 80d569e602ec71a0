"""A realm with a process group of its own stands or falls as one, and never holds another realm up."""

import itertools
import json
import os
import signal
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import parallel
from torch.nn.parallel import DistributedDataParallel

import fedring
from deployment import BUILD, WITH_PACKAGE, Process, read_events, trainers_in, wait_for
from groups import sharded, start_group, start_groups
from training import assert_identical, batches_of, flat_fedavg, mlp, pooled, step

STEPS = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd"}}}


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=0.02)


def ddp_script(trainer):
    model = DistributedDataParallel(mlp())
    optimizer = adam(model)
    for rnd in fedring.join(model.module, optimizer).rounds():
        for batch in rnd.batches(batches_of(trainer, [5, 5])):
            step(model, optimizer, batch)
    return model.module.state_dict()


def batches_of_site(realm, ranks):
    return list(map(pooled, zip(*(batches_of(f"{realm}/{rank}", [5, 5]) for rank in range(ranks)), strict=True)))


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_ddp_sites_equal_one_process(deploy, sync):
    job = deploy({"eu": 3, "us": 2}, sync=sync, rounds=3)
    models = job.finish(start_groups(job, ddp_script))
    expected = flat_fedavg(mlp(), adam, [batches_of_site("eu", 3), batches_of_site("us", 2)], 3)
    torch.testing.assert_close(job.model(), expected, rtol=0, atol=1e-5)
    assert_identical(job.model(), *models.values())


def test_a_new_ddp_rank_takes_the_moments_of_the_others(deploy):
    job = deploy({"eu": 2}, rounds=2)
    job.finish(start_groups(job, ddp_script))
    job.job["rounds"], job.job["roles"]["trainer"]["realms"]["eu"] = 3, 3
    job.start_aggregator()
    job.finish(start_groups(job, ddp_script))

    model = mlp()
    optimizer = adam(model)
    for batch in 2 * batches_of_site("eu", 2) + batches_of_site("eu", 3):
        step(model, optimizer, batch)
    torch.testing.assert_close(job.model(), model.state_dict(), rtol=0, atol=1e-5)


def test_ranks_make_sums_and_their_gathered_evaluation_counts_once(deploy):
    def script(trainer):
        def evaluate(_):
            is_gathered = trainer.startswith("eu")
            return {"samples": 10, "loss": 1 if is_gathered else 3 + 2 * dist.get_rank()}

        run = fedring.join(DistributedDataParallel(mlp()), evaluate=evaluate)
        totals = [fedring.params()["lr"], run.sum(n=1)["n"]]
        for rnd in run.rounds():
            rnd.samples = 1
            totals.append(run.sum(n=rnd.number)["n"])
            if trainer == "us/1" and rnd.number == 2:
                run.finish()
        return totals

    job = deploy({"eu": 2, "us": 2}, rounds=5, params={"lr": 0.5})
    assert list(job.finish(start_groups(job, script)).values()) == [[0.5, 4, 4, 8]] * 4
    assert {(each["samples"], round(each["metrics"]["loss"], 9)) for each in job.events("eval")} == {(30, 3)}


def test_ranks_whose_weights_differ_are_still_averaged(deploy):
    def script(_):
        model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
        nn.init.zeros_(model.module.weight)
        for rnd in fedring.join(model).rounds():
            model.module.weight.data += 4 * dist.get_rank()
            rnd.samples = 1 + 2 * dist.get_rank()

    job = deploy({"eu": 2}, rounds=1)
    job.finish(start_groups(job, script))
    assert job.model()["weight"].item() == 3


def counting(wrap, at=lambda trainer, phase, number: None):
    """Return a script that adds 1 to each weight in each round, with a collective. It calls `at` in each phase."""

    def script(trainer):
        model = nn.Sequential(nn.Linear(700, 700, bias=False))
        nn.init.zeros_(model[0].weight)
        model = wrap(model) if dist.is_initialized() else model
        number, seen = 0, []

        def evaluate(_):
            at(trainer, "evaluation", number)
            return {"samples": 1}

        class Saved:
            def state_dict(self):
                at(trainer, "saving", number)

            def load_state_dict(self, _):
                pass

        run = fedring.join(model, evaluate=evaluate, local_state=[Saved()])
        at(trainer, "start", 0)
        for rnd in run.rounds():
            seen.append(number := rnd.number)
            at(trainer, "training", number)
            if dist.is_initialized():
                numbers = torch.tensor([number, -number])
                dist.all_reduce(numbers, dist.ReduceOp.MAX)
                assert numbers.tolist() == [number, -number]
            next(model.parameters()).detach().add_(1)
            rnd.samples = 1
            time.sleep(0.02)
        return seen

    return script


def stop(job, trainers):
    job.command("stop").ends(0)
    results = job.finish(trainers)
    weights = job.model()["0.weight"]
    assert weights.min() == weights.max() == len(job.events("round"))
    return results


def await_round_with(job, trainer):
    """Wait for a round with that trainer among those that have yet to end."""
    before = len(job.events("round"))
    wait_for(lambda: any(trainer in trainers_in(each) for each in job.events("round")[before:]), f"{trainer}'s round")


@pytest.mark.parametrize("wrap", [DistributedDataParallel, sharded, lambda model: model], ids=["ddp", "fsdp", "bare"])
def test_a_late_rank_holds_up_only_its_own_site(deploy, wrap):
    job = deploy({"eu": 2, "us": 1}, rounds=10_000, aggregator={"join_wait_s": 0.1})

    def at(trainer, phase, _):
        if phase == "start":
            job.await_mark("go") if trainer == "eu/1" else job.mark(trainer.replace("/", "-"))

    script = counting(wrap, at)
    trainers = {**start_group(job, "eu", 2, script), "us/0": job.start("us/0", script)}
    job.await_mark("eu-0")
    for _ in range(10):
        await_round_with(job, "us/0")
    assert not job.events("join", realm="eu")
    job.mark("go")
    await_round_with(job, "eu/1")
    seen = stop(job, trainers)
    assert seen["eu/0"] == seen["eu/1"]
    assert [each["members"] for each in job.events("view", realm="eu")] == [["eu/0", "eu/1"]]


@pytest.mark.parametrize(
    ("victim", "phase", "delay"),
    [
        ("eu/1", "training", 0),
        ("eu/0", "training", 0),
        ("eu/2", "evaluation", 0),
        ("eu/1", "saving", 0),
        *((victim, "saving", delay) for victim in ("eu/0", "eu/2") for delay in (0.004, 0.012)),  # In the transfers.
    ],
)
def test_a_killed_rank_costs_only_its_own_site_which_comes_back(deploy, victim, phase, delay):
    job = deploy({"eu": 3, "us": 1}, rounds=10_000)

    def at(*place):
        if place == (victim, phase, 3):
            signal.setitimer(signal.ITIMER_REAL, delay) if delay else signal.raise_signal(signal.SIGKILL)

    ranks = start_group(job, "eu", 3, counting(sharded, at))
    other = job.start("us/0", counting(sharded))
    assert all(each.wait() != 0 for each in ranks.values())
    await_round_with(job, "us/0")
    ranks = start_group(job, "eu", 3, counting(sharded))
    await_round_with(job, "eu/2")
    seen = stop(job, {**ranks, "us/0": other})
    assert seen["us/0"] == list(range(1, len(job.events("round")) + 1))
    assert {len(trainers_in(each)) for each in job.events("round")} == {1, 4}


def test_the_other_ranks_end_when_one_freezes_although_they_are_in_a_collective(deploy):
    job = deploy({"eu": 2, "us": 1}, rounds=10_000, failure_timeout_s=2)

    def at(*place):
        if place == ("eu/1", "training", 2):
            os.kill(os.getpid(), signal.SIGSTOP)

    ranks = start_group(job, "eu", 2, counting(DistributedDataParallel, at))
    other = job.start("us/0", counting(None))
    assert ranks["eu/0"].wait() == 1
    await_round_with(job, "us/0")
    stop(job, {"us/0": other})
    assert {each["trainer"] for each in job.events("leave")} >= {"eu/0", "eu/1"}


def test_ranks_that_miss_deadlines_stay_in_one_round_and_outlive_the_aggregator(deploy):
    job = deploy({"eu": 2, "us": 1}, rounds=10_000, aggregator={"deadline_s": 0.5})
    saves = itertools.count()

    def at(trainer, phase, number):
        if (trainer, phase) == ("eu/1", "saving") and number > 0 and next(saves) % 4 == 0:
            wait_for(lambda: job.events("round", round=number + 1) or job.events("stopping"), "a round to be missed")

    script = counting(sharded, at)
    trainers = {**start_group(job, "eu", 2, script), "us/0": job.start("us/0", script)}
    for _ in range(3):
        await_round_with(job, "eu/1")
        job.restart_aggregator()
    await_round_with(job, "eu/1")
    seen = stop(job, trainers)
    assert seen["eu/0"] == seen["eu/1"]
    assert ["us/0"] in map(trainers_in, job.events("round"))


def tensor_parallel(model):
    plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)


def fsdp1(model):
    return dist.fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)


def zero3(model):
    model[0].weight.ds_id = 0  # As DeepSpeed marks a parameter that it has emptied.
    return model


def with_other_frozen_values(model):
    model.fixed = nn.Parameter(torch.full([2], float(dist.get_rank())), requires_grad=False)
    return dist.fsdp.fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)), ignored_params={model.fixed})


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("wrap", "settings", "cause"),
    [
        (tensor_parallel, {}, '"0.weight" is sharded by tensor parallelism'),
        (fsdp1, {}, "is sharded by FSDP1"),
        (zero3, {}, '"0.weight" is sharded by DeepSpeed ZeRO-3'),
        (lambda model: model.to("meta"), {}, '"0.weight" is on meta'),
        (with_other_frozen_values, {}, 'different values in the same part of frozen tensor "fixed"'),
        (lambda model: model[: 1 + 3 * dist.get_rank()], {}, "rank 1's model is not rank 0's"),
        (sharded, {"ring": None}, 'add "process_group": true'),
        (DistributedDataParallel, STEPS, 'the uplink\'s sync must be "weights"'),
    ],
)
def test_what_cannot_work_is_refused_by_name(deploy, wrap, settings, cause):
    job = deploy({"eu": 2}, **settings)
    for rank in start_groups(job, lambda _: next(fedring.join(wrap(mlp())).rounds())).values():
        assert rank.error().startswith("InputError")
        assert cause in rank.error()


def test_a_process_group_over_two_realms_is_refused(deploy):
    job = deploy({"eu": 2, "us": 1})
    ranks = start_group(job, "eu", 2, lambda _: fedring.join(mlp(), realm=["eu", "us"][dist.get_rank()]))
    assert all("rank 1's realm is not rank 0's" in each.error() for each in ranks.values())


SCRIPT = """
import os, pathlib, torch, torch.distributed as dist, fedring
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = torch.nn.Linear(3, 5, bias=False)
torch.nn.init.zeros_(model.weight)
fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
for thread in pathlib.Path("/proc/self/task").iterdir():  # Gloo's threads lag behind the exit, as on a busy machine.
    if (thread / "comm").read_text().startswith("pt_gloo_run"):
        os.setpriority(os.PRIO_PROCESS, int(thread.name), 19)
for rnd in fedring.join(model).rounds():
    if os.environ["RANK"] == "1" and rnd.number == 2 and not pathlib.Path("crashed").exists():
        pathlib.Path("crashed").touch()
        os.abort()
    model.weight.detach().add_(1)
    rnd.samples = 1
dist.destroy_process_group()
"""
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.cpu
@pytest.mark.parametrize(
    "role",
    [
        {"realms": {"eu": 2}, "command": [sys.executable, "train.py"], "process_group": True},
        {"realms": {"eu": 1}, "command": [*TORCHRUN, "--nproc-per-node=2", "train.py"], "process_group": True},
    ],
    ids=["by itself", "through torchrun"],
)
def test_fedring_run_starts_a_group_and_starts_it_again(tmp_path, role):
    channels = {"uplink": {"pair": ["trainer", "aggregator"]}}
    job = {
        "version": 1,
        "name": "test",
        "rounds": 3,
        "roles": {"aggregator": {}, "trainer": role},
        "channels": channels,
    }
    (tmp_path / "job.json").write_text(json.dumps(job))
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [BUILD / "bin/fedring", "run", "job.json", "--out", "out"]
    Process(command, tmp_path / "log", WITH_PACKAGE, cwd=tmp_path).ends(0)
    assert (tmp_path / "crashed").exists()
    assert not any("terminate called" in log.read_text() for log in tmp_path.glob("out/logs/*.log"))
    assert [trainers_in(each) for each in read_events(tmp_path / "out", "round")] == 3 * [["eu/0", "eu/1"]]
