"""A loop that uses Accelerate, against the same training in one process."""

import copy

import accelerate
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

import fedring
import gpu
from groups import start_groups
from training import batches_of, fedavg, mlp, pooled, step

ROUNDS, STEPS, BATCH, RATE = 3, 2, 4, 0.1


def data_of(source):
    return batches_of(source, [2 * STEPS * BATCH])[0]


def optimizer_and_schedule(model, total=ROUNDS * STEPS):
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)


def script(trainer):
    """The ranks of a process group share their realm's data out, and Accelerate steps the schedule once for each."""
    accelerator = accelerate.Accelerator(cpu=not gpu.mode, gradient_accumulation_steps=2)
    ranks, model = accelerator.num_processes, mlp()
    loader = DataLoader(
        TensorDataset(*data_of(trainer[:-1] + "0" if dist.is_initialized() else trainer)), BATCH // ranks
    )
    optimizer, schedule = optimizer_and_schedule(model, ROUNDS * STEPS * ranks)
    model, optimizer, schedule, loader = accelerator.prepare(model, optimizer, schedule, loader)
    rates = []
    for rnd in fedring.join(model, optimizer, state=[schedule]).rounds():
        for x, y in rnd.batches(loader):
            with accelerator.accumulate(model):
                accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
                rates += schedule.get_last_lr()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
    return rates[::2]


def reference(committers):
    """A committer is trainers in lockstep."""
    model = mlp()
    replicas = [copy.deepcopy(model) for _ in committers]
    steppers = list(map(optimizer_and_schedule, replicas))
    for _ in range(ROUNDS):
        for replica, (optimizer, schedule), trainers in zip(replicas, steppers, committers, strict=True):
            replica.load_state_dict(model.state_dict())
            each_ones = [zip(*(part.split(2 * BATCH) for part in data_of(each)), strict=True) for each in trainers]
            for batches in zip(*each_ones, strict=True):
                step(replica, optimizer, pooled(batches))
                schedule.step()
        model.load_state_dict(fedavg([each.state_dict() for each in replicas], list(map(len, committers))))
    return model.state_dict()


@pytest.mark.parametrize(
    ("settings", "in_groups", "eu"),
    [
        ({"ring": None}, False, [["eu/0"], ["eu/1"]]),
        ({"sync": "weights"}, False, [["eu/0"], ["eu/1"]]),
        ({"sync": "gradients"}, False, [["eu/0", "eu/1"]]),
        ({"sync": "weights"}, True, [["eu/0"]]),
    ],
    ids=["no ring", "weights", "gradients", "process group"],
)
def test_a_job_equals_fedavg_with_one_schedule(deploy, settings, in_groups, eu):
    job = deploy({"eu": 2, "us": 1}, rounds=ROUNDS, **settings)
    rates = job.finish(start_groups(job, script)) if in_groups else job.run(script)
    torch.testing.assert_close(job.model(), reference([*eu, ["us/0"]]), rtol=0, atol=1e-5)
    expected = [RATE * (1 - each / (ROUNDS * STEPS)) for each in range(ROUNDS * STEPS)]
    assert list(rates.values()) == 3 * [pytest.approx(expected)]
    assert not job.events("warning") + job.events("rejected")
