"""The model, data and script of the tests of streaming jobs."""

import torch
from torch import nn

import fedring
from groups import whole_state
from training import batches_of, loss_of, pooled, step

STREAMING = {"steps": 9, "fragments": 3, "delay": 2, "mix": 0.25}
DILOCO = {"name": "diloco", "lr": 0.4, "momentum": 0.9}
SIZES = {"a/0": 3, "a/1": 6, "a/2": 3, "b/0": 5, "b/1": 5, "c/0": 2, "test": 16}


class Network(nn.Module):
    """It has numbered blocks, and larger tensors that are in no block."""

    def __init__(self, width=6):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Linear(4, 7 * width), nn.Linear(width, 3)
        self.narrow = nn.Linear(7 * width, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x):
        x = self.narrow(self.embed(x).tanh())
        for block in self.blocks:
            x = x + block(x).tanh()
        return self.head(x)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)


def data_of(trainer):
    """A pass ends in the middle of a round."""
    return batches_of(trainer, [SIZES[trainer]] * 7)


def stepper(*trainers):
    def make(replica):
        optimizer, batches = sgd(replica), list(map(pooled, zip(*map(data_of, trainers), strict=True)))

        def take(number):
            step(replica, optimizer, batch := batches[number % len(batches)])
            return len(batch[0])

        return take

    return make


def train(model, trainer, before_step=lambda rnd, number: None):
    optimizer, data = sgd(model), data_of(trainer)
    test = batches_of("test", [SIZES["test"]])[0]
    run = fedring.join(model, optimizer, evaluate=lambda model: {"samples": 16, "loss": loss_of(model, test)})
    for rnd in run.rounds():
        for number, batch in enumerate(rnd.batches(data), 1):
            before_step(rnd, number)
            step(model, optimizer, batch)
    return whole_state(getattr(model, "module", model))
