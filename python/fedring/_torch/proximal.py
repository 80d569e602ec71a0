"""FedProx: each step's gradient gains mu times the parameters' distance from the round's global weights."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch.hooks import before_update


@contextmanager
def pulling_back(optimizers: Sequence[Optimizer], shared: Iterable[torch.Tensor], mu: float) -> Iterator[None]:
    """For one round, which starts from the parameters as they are now."""
    anchors = {id(parameter): parameter.detach().clone() for parameter in shared}
    if not any(id(parameter) in anchors for each in optimizers for parameter in _stepped_by(each)):
        raise InputError(
            "training.fedprox is set, and the optimizer steps none of the model's own parameters; "
            "leave it out of join, and add run.proximal_mu's term yourself"
        )

    @torch.no_grad()
    def add_term(optimizer: Optimizer) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # A fused optimiser undoes a GradScaler's scaling itself.
        for parameter in _stepped_by(optimizer):
            if (gradient := parameter.grad) is None or (anchor := anchors.get(id(parameter))) is None:
                continue
            if gradient.is_sparse:
                parameter.grad = gradient = gradient.coalesce()
                touched = tuple(gradient.indices())
                gradient, distance = gradient.values(), parameter[touched] - anchor[touched]
            else:
                distance = parameter - anchor
            gradient.add_(distance if scale is None else distance * scale, alpha=mu)

    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(before_update(optimizer, functools.partial(add_term, optimizer)))
        yield


def _stepped_by(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    for group in optimizer.param_groups:
        yield from group["params"]
