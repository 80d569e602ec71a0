"""Small models, data and references that the tests share. None of it uses fedring."""

import copy
import zlib

import torch
from torch import nn
from torch.utils.data import TensorDataset


def seed_for(trainer):
    return torch.manual_seed(zlib.crc32(trainer.encode()))


def batches_of(trainer, sizes, shape=(4,), classes=3):
    generator = torch.Generator().manual_seed(zlib.crc32(trainer.encode()))
    return [
        (torch.randn(size, *shape, generator=generator), torch.randint(classes, (size,), generator=generator))
        for size in sizes
    ]


def dataset_of(trainer):
    return TensorDataset(*batches_of(trainer, [23])[0])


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
        if not tensors[0].is_floating_point() and not tensors[0].is_complex():
            return (
                torch.stack(tensors).max(0).values if tensors[0].numel() == 1 else tensors[samples.index(max(samples))]
            )
        wide = torch.cdouble if tensors[0].is_complex() else torch.double
        mean = sum(each.to(wide) * count for each, count in zip(tensors, samples, strict=True)) / sum(samples)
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


class Lookahead(torch.optim.Optimizer):
    """As such wrappers are usually written: it shares the inner optimiser's groups, and has no hooks."""

    def __init__(self, inner, period=2):
        self.inner = inner
        self.param_groups, self.defaults, self.state = inner.param_groups, inner.defaults, {}
        self.period, self.steps = period, 0

    def zero_grad(self, set_to_none=True):
        self.inner.zero_grad(set_to_none)

    @torch.no_grad()
    def step(self, closure=None):
        parameters = [each for group in self.param_groups for each in group["params"]]
        for each in parameters:
            self.state.setdefault(each, each.clone())
        self.inner.step()
        self.steps += 1
        for each in parameters if self.steps % self.period == 0 else []:
            each.copy_(self.state[each].lerp_(each, 0.5))


class Noam:
    """A schedule around an optimiser, which derives from nothing and has no state_dict."""

    def __init__(self, optimizer, warm_up):
        self.optimizer, self.warm_up, self.steps = optimizer, warm_up, 0

    def step(self):
        self.steps += 1
        self.optimizer.param_groups[0]["lr"] = 0.1 * min(self.steps**-0.5, self.steps * self.warm_up**-1.5)
        self.optimizer.step()


def assert_identical(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
