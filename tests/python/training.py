"""Small models, data and references that the tests share. None of it uses fedring."""

import copy
import zlib

import torch
from torch import nn


def seed_for(trainer):
    return torch.manual_seed(zlib.crc32(trainer.encode()))


def batches_of(trainer, sizes, shape=(4,), classes=3):
    generator = torch.Generator().manual_seed(zlib.crc32(trainer.encode()))
    return [
        (torch.randn(size, *shape, generator=generator), torch.randint(classes, (size,), generator=generator))
        for size in sizes
    ]


def mlp(batch_norm=False):
    torch.manual_seed(0)
    middle = nn.BatchNorm1d(8) if batch_norm else nn.Identity()
    return nn.Sequential(nn.Linear(4, 8, bias=not batch_norm), middle, nn.Tanh(), nn.Linear(8, 3))


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def step(model, optimizer, batch):
    optimizer.zero_grad()
    loss_of(model, batch).backward()
    optimizer.step()


def pooled(batches):
    return tuple(map(torch.cat, zip(*batches, strict=True)))


def fedavg(states, samples):
    def combine(tensors):
        if not tensors[0].is_floating_point():
            return torch.stack(tensors).max(0).values
        mean = sum(each.double() * count for each, count in zip(tensors, samples, strict=True)) / sum(samples)
        return mean.to(tensors[0].dtype)

    return {name: combine([state[name] for state in states]) for name in states[0]}


def flat_fedavg(model, make_optimizer, data, rounds):
    """`data` has each trainer's batches. Optimisers last across rounds."""
    replicas = [copy.deepcopy(model) for _ in data]
    optimizers = [make_optimizer(each) for each in replicas]
    for _ in range(rounds):
        for replica, optimizer, batches in zip(replicas, optimizers, data, strict=True):
            replica.load_state_dict(model.state_dict())
            for batch in batches:
                step(replica, optimizer, batch)
        samples = [sum(len(x) for x, _ in batches) for batches in data]
        model.load_state_dict(fedavg([each.state_dict() for each in replicas], samples))
    return model.state_dict()


def assert_identical(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
