"""A small recommender with Zipf data, and a reference for it that has PyTorch's own optimisers and no fedring."""

import copy
import subprocess
import zlib

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from deployment import BUILD

DIM = 3
TABLES = ("users", "items")
KEYS = torch.tensor([0, -1, 2**63 - 1, -(2**63), 2**32, 2**32 + 1, *range(1, 25), *range(-(2**40), 10 - 2**40)])
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.5, "momentum": 0.5}),
    "adagrad": (torch.optim.Adagrad, {"lr": 0.05}),
    "adam": (torch.optim.Adam, {"lr": 0.02}),
}
DENSE = {"name": "sgd", "lr": 0.1}


def zipf_batches(seed, sizes):
    """Each sample has a user, two items and a rating."""
    generator = np.random.default_rng(zlib.crc32(seed.encode()))

    def draw(*shape):
        return KEYS[(generator.zipf(1.3, shape) - 1) % len(KEYS)]

    return [(draw(size), draw(size, 2), torch.from_numpy(generator.normal(1, 1, size)).float()) for size in sizes]


class Recommender(nn.Module):
    def __init__(self, users, items):
        super().__init__()
        torch.manual_seed(0)
        self.users, self.items, self.head = users, items, nn.Linear(2 * DIM, 1)

    def forward(self, users, items):
        return self.head(torch.cat([self.users(users), self.items(items).sum(1)], 1).tanh()).squeeze(1)

    def rows(self):
        with torch.no_grad():
            return {name: getattr(self, name)(KEYS) for name in TABLES}


def loss_of(model, batch):
    predicted = model(*batch[:2])
    return (predicted - batch[2].to(predicted.device)).square().mean()


class ListedRows(nn.Module):
    """Each row is a parameter of its own, so an optimiser passes over those that a batch has not touched."""

    def __init__(self, first):
        super().__init__()
        self.rows = nn.ParameterList(row.clone() for row in first)

    def forward(self, keys):
        places = [KEYS.tolist().index(key) for key in keys.flatten().tolist()]
        return torch.stack([self.rows[place] for place in places]).view(*keys.shape, DIM)


class Reference:
    """One process, which is given each step's batches as one."""

    def __init__(self, first_rows, optimizer):
        self.model = Recommender(*(ListedRows(first_rows[name]) for name in TABLES))
        kind, settings = OPTIMIZERS[optimizer]
        self.rows = {name: list(getattr(self.model, name).rows) for name in TABLES}
        self.optimizer = kind([row for rows in self.rows.values() for row in rows], **settings)
        self.dense = torch.optim.SGD(self.model.head.parameters(), lr=DENSE["lr"])
        self.touched = set()

    def step(self, batches):
        batch = [torch.cat(each) for each in zip(*batches, strict=True)]
        if len(batch[0]) == 0:
            return
        self.model.zero_grad()
        loss_of(self.model, batch).backward()
        self.touched |= {(n, i) for n in TABLES for i, row in enumerate(self.rows[n]) if row.grad is not None}
        self.optimizer.step()
        self.dense.step()

    def epoch(self, data):
        """Train on `data`, which has each trainer's batches. Return the number of samples."""
        self.touched = set()
        for step in range(max(map(len, data))):
            self.step([batches[step] for batches in data if step < len(batches)])
        return sum(len(batch[0]) for batches in data for batch in batches)

    def slots(self, name, place):
        return self.optimizer.state[self.rows[name][place]]


@torch.no_grad()
def average_realms(realms, samples, local=()):
    """Set each row and its optimizer state, in all realms, to the mean over the realms that have touched that row."""

    def mean(tensors, weights):
        return sum(each * weight for each, weight in zip(tensors, weights, strict=True)) / sum(weights)

    for parameters in zip(*(each.model.head.parameters() for each in realms), strict=True):
        value = mean(parameters, samples)
        for parameter in parameters:
            parameter.copy_(value)
    for name, place in set.union(*(each.touched for each in realms)):
        if name in local:
            continue
        touching = [(each, count) for each, count in zip(realms, samples, strict=True) if (name, place) in each.touched]
        weights = [count for _, count in touching]
        value = mean([each.rows[name][place] for each, _ in touching], weights)
        states = [each.slots(name, place) for each, _ in touching]
        slots = {key: mean([state[key] for state in states], weights) for key in states[0]}
        if "step" in slots:
            slots["step"] = max(state["step"] for state in states)
        for each in realms:
            each.rows[name][place].copy_(value)
            each.slots(name, place).update(copy.deepcopy(slots))


def export(out, *flags):
    """Run `fedring export`, and return each table's columns in order of key."""
    file = out / "tables.safetensors"
    subprocess.run([BUILD / "bin/fedring", "export", out, file, "--force", *flags], check=True, capture_output=True)
    tensors = load_file(file)
    tables = {}
    for full_name, tensor in tensors.items():
        name, column = full_name.rsplit(".", 1)
        tables.setdefault(name, {})[column] = tensor[tensors[f"{name}.keys"].argsort()]
    return tables
