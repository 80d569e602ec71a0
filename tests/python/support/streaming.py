"""Streaming DiLoCo in one process, on flat vectors of parameters. None of it uses fedring."""

import copy
import math
import re

import torch
from torch.nn.utils import parameters_to_vector


def natural(name):
    return [int(each) if each.isdigit() else each for each in re.split(r"(\d+)", name)]


def parameters_of(model):
    """In the order of a model's buffer."""
    return [each for _, each in sorted(model.named_parameters(), key=lambda entry: natural(entry[0]))]


def fragment_numbers(model, fragments):
    """Return the fragment of each of an fp32 model's numbers, from 0, as the manual says that they are cut."""
    names = sorted((name for name, _ in model.named_parameters()), key=natural)
    numbers = {name: [] for name in names}
    sizes = {name: each.numel() for name, each in model.named_parameters()}
    room = [math.ceil(4 * sum(sizes.values()) / fragments)] * fragments

    def deal(name, fragment):
        count = min(sizes[name] - len(numbers[name]), 2 * math.ceil(max(room[fragment], 0) / 8))
        numbers[name] += [fragment] * count
        room[fragment] -= 4 * count

    block_of = {name: found.group() for name in names if (found := re.match(r"\D*\d+", name))}
    blocks = sorted(set(block_of.values()), key=natural)
    for name, block in block_of.items():
        deal(name, blocks.index(block) % fragments)
    for name in names:
        for fragment in range(fragments):
            deal(name, fragment)
    return torch.tensor([each for name in names for each in numbers[name]])


@torch.no_grad()
def load(model, vector):
    for parameter, part in zip(each := parameters_of(model), vector.split([p.numel() for p in each]), strict=True):
        parameter.copy_(part.view_as(parameter))


def streaming_diloco(model, steppers, rounds, *, steps, fragments, delay=1, mix=0.5, lr=1.0, momentum=0.0):
    """Return the global model after each round.

    Each of `steppers` makes one committer's replica into a function that takes the step with some number, from 0, and
    returns its samples. The outer optimiser is SGD with Nesterov's momentum.
    """
    replicas = [copy.deepcopy(model) for _ in steppers]
    take_steps = [make(replica) for make, replica in zip(steppers, replicas, strict=True)]
    weights = parameters_to_vector(parameters_of(model)).detach()
    velocity, numbers = torch.zeros_like(weights), fragment_numbers(model, fragments)
    samples, models = torch.zeros(fragments, len(replicas)), []
    for step in range(rounds * steps):
        samples += torch.tensor([take(step) for take in take_steps])
        local = torch.stack([parameters_to_vector(parameters_of(each)).detach() for each in replicas])
        for fragment in range(fragments):
            part, until_mixed = numbers == fragment, (fragment + 1) * steps // fragments - (step % steps + 1)
            if until_mixed == delay:
                mean = samples[fragment] / samples[fragment].sum() @ (local - weights)[:, part]
                samples[fragment] = 0
                velocity[part] = momentum * velocity[part] + mean
                weights[part] += lr * (mean + momentum * velocity[part])
            if until_mixed == 0:
                local[:, part] = mix * local[:, part] + (1 - mix) * weights[part]
        for replica, vector in zip(replicas, local, strict=True):
            load(replica, vector)
        if (step + 1) % steps == 0:
            models.append(copy.deepcopy(model))
            load(models[-1], weights)
    return models
