"""FedProx: each step's gradient gains mu times the parameters' distance from the round's global weights."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.optim import Optimizer

from fedring._torch.hooks import before_update


@contextmanager
def pulling_back(optimizers: Iterable[Optimizer], shared: Iterable[torch.Tensor], mu: float) -> Iterator[None]:
    """For one round, which starts from the parameters as they are now."""
    anchors = {id(parameter): parameter.detach().clone() for parameter in shared}

    @torch.no_grad()
    def add_term(optimizer: Optimizer) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # A fused optimiser undoes a GradScaler's scaling itself.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and id(parameter) in anchors:
                    distance = parameter - anchors[id(parameter)]
                    parameter.grad.add_(distance if scale is None else distance * scale, alpha=mu)

    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(before_update(optimizer, functools.partial(add_term, optimizer)))
        yield
