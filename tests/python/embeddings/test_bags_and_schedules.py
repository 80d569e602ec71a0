"""Pooled lookups against `nn.EmbeddingBag`, and learning rates that follow a schedule."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fedring
from embedding_scripts import STEPS, count_up, counter
from recommending import export

KEYS = torch.tensor([1, 2, 4, 5, 4, 3, 2, 9, 2, 2])
WEIGHTS = torch.linspace(-1, 3, 10)
CASES = {
    "sum with weights": ({"mode": "sum"}, (KEYS, torch.tensor([0, 4, 4, 7]), WEIGHTS)),
    "mean": ({"include_last_offset": True}, (KEYS, torch.tensor([0, 0, 3, 10]))),
    "max": ({"mode": "max"}, (KEYS.view(2, 5),)),
    "mean with padding": ({"padding_idx": 2}, (KEYS.view(5, 2),)),
    "sum with padding": ({"mode": "sum", "padding_idx": 2}, (KEYS.view(2, 5), None, WEIGHTS.view(2, 5))),
    "only padding": ({"mode": "max", "padding_idx": 2}, (KEYS[-2:], torch.tensor([0]))),
}


@pytest.mark.parametrize("placement", ["ring", "aggregator"])
def test_bags_equal_those_of_pytorch_in_values_and_updates(deploy, placement):
    def outputs_of(bags):
        return {name: bags[name](*arguments) for name, (_, arguments) in CASES.items()}

    def loss_of(outputs):
        return sum((each - 1).square().sum() for each in outputs.values())

    def script(_):
        optimizer = {"name": "adagrad", "lr": 0.1}
        bags = nn.ModuleDict(
            {
                name: fedring.EmbeddingBag(3, placement=placement, optimizer=optimizer, **options)
                for name, (options, _) in CASES.items()
            }
        )
        seen = []
        for rnd in fedring.join(bags).rounds():
            rnd.samples += 1
            loss_of(outputs := outputs_of(bags)).backward()
            seen.append({name: each.detach() for name, each in outputs.items()})
        return seen

    job = deploy({"eu": 1}, rounds=3, **(STEPS if placement == "aggregator" else {}))
    torch.manual_seed(0)
    theirs = nn.ModuleDict({name: nn.EmbeddingBag(10, 3, **options) for name, (options, _) in CASES.items()})
    for name, bag in theirs.items():
        fedring.tables.import_rows(job.out, name, range(10), bag.weight)
    optimizer = torch.optim.Adagrad(theirs.parameters(), lr=0.1)
    for ours in job.run(script)["eu/0"]:
        optimizer.zero_grad()
        assert_close(ours, outputs := outputs_of(theirs))
        loss_of(outputs).backward()
        optimizer.step()
    for name, table in export(job.out, "--slots").items():
        assert_close(table["values"], theirs[name].weight)
        assert (table["steps"][2] == 0) == ("padding" in name)


@pytest.mark.parametrize(("placement", "local"), [("ring", False), ("ring", True), ("aggregator", False)])
def test_a_learning_rate_follows_its_schedule_through_a_restart(deploy, placement, local):
    def keys_in(rnd):
        if rnd.number == 4:
            job.mark("there")
            job.await_mark("go on")
        return [[rnd.number]]

    job = deploy({"eu": 1}, rounds=8, **(STEPS if placement == "aggregator" else {}))
    table = counter(placement=placement, local=local, schedule={7: 0, 2: 0.5, 3: 2})
    trainers = job.start_all(lambda _: count_up(table, keys_in))
    job.await_mark("there")
    job.restart_aggregator()
    job.mark("go on")
    job.finish(trainers)
    rows = export(job.out, *(["--site", "eu"] if local else []))["embedding"]
    assert rows["values"].flatten().tolist() == [0.5, 0.5, 2, 1.5, 1, 0.5, 0, 0]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({0: 1}, "round is 0"),
        ({1: -1}, "a factor of -1"),
        ({1: float("nan")}, "a factor of nan"),
        (dict.fromkeys(range(1, 300), 1), "299 points"),
        (lambda _: 1, "expected factors by round"),
    ],
)
def test_a_bad_schedule_is_refused(deploy, schedule, cause):
    assert cause in deploy({"eu": 1}).start_all(lambda _: fedring.join(counter(schedule=schedule)))["eu/0"].error()
