"""Hands a module's gradients over as backward makes them, and puts a ring's means in their place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from fedring._core import BatchOptions, Trainer
from fedring._errors import InputError
from fedring._torch import hooks
from fedring._torch.export import export, stream_of

if TYPE_CHECKING:
    from fedring._model import Entry
    from fedring._steps import Steps


class Gradients:
    """A large mean is not copied: `.grad` becomes a view of the ring's buffer, and if kept is reduced from there."""

    def __init__(self, entries: list[Entry], device: torch.device, scales_loss: Callable[[], bool]) -> None:
        self._names = [f"{entry.name}.grad" for entry in entries]
        self._entries = entries
        self._device = device
        self._scales_loss = scales_loss
        self._parameters: list[torch.Tensor | None] = []
        self._views: list[tuple[torch.Tensor, int]] = []  # Parameters, each with the address of its last mean.
        self._begun: tuple[int, bool] | None = None
        self._overlaps = False
        self._sent: list[tuple[torch.Tensor, torch.Tensor, int]] = []  # Parameters, their gradients and versions.
        self._sizes: list[float] = []  # Of those gradients, until it is known whether the script unscales them.
        self._unscales: bool | None = None

    @contextmanager
    def watching(
        self, parameters: dict[str, torch.Tensor], steps: Steps, begun: Callable[[], None]
    ) -> Iterator[Callable[[], None]]:
        """`begun` is told that a backward pass is under way. What is yielded is to be told so by a table."""
        self._parameters = [parameters.get(entry.name) for entry in self._entries]
        self._begun = None
        self._sent.clear()
        callbacks = [
            (p, functools.partial(self._ready, steps, begun, i))
            for i, p in enumerate(self._parameters)
            if p is not None
        ]
        with hooks.during_backward(callbacks, steps.end_backward) as reached:
            yield reached
            if steps.one_only:
                if steps.accumulating:
                    steps.reduce()
                self._drop()  # They have been applied, whether or not the script clears them.

    def guard(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        """Let the optimiser step only on the ring's gradients, so that the replicas stay equal.

        Where the aggregator makes the step, send it the gradients as they are now, and leave only local ones.
        """
        if steps.one_only and getattr(optimizer, "grad_scale", None) is not None:
            raise InputError("the aggregator would get scaled gradients; call scaler.unscale_ before a fused step")
        revised = steps.one_only and not steps.over and (self._changed() or (self._sent and self._were_scaled()))
        if steps.outstanding or revised:
            steps.reduce()
        # An optimiser passes over what has no gradient.
        if steps.one_only:
            steps.over = True
            self._drop()
        elif not steps.may_step:
            optimizer.zero_grad(set_to_none=True)

    def reduce(self, trainer: Trainer, samples: int, again: bool) -> bool:
        if self._changed():
            trainer.begin_backward(samples, self._options(again))  # A hook or a failed pass came in between.
        self._begun = None
        self._sent.clear()
        reached = [p is not None and p.grad is not None for p in self._parameters]
        # A ring-mate's batch may have reached what this one has not.
        gradients = [p if p is None else torch.empty_like(p) if p.grad is None else p.grad for p in self._parameters]
        arrays = [None if g is None else export(name, g) for name, g in zip(self._names, gradients, strict=True)]
        trainer.use_stream(stream_of(self._device))
        means = trainer.reduce(samples, arrays, reached, self._options(again, self._scales_loss()))
        if trainer.pushes_gradients:
            self._sent = [
                (p, p.grad, p.grad._version) for p in self._parameters if p is not None and p.grad is not None
            ]
            self._sizes = self._measure() if self._unscales is None else []
        if means is None:
            return False
        self._views.clear()
        for parameter, gradient, mean in zip(self._parameters, gradients, means, strict=True):
            if parameter is not None and isinstance(mean, torch.Tensor):
                parameter.grad = mean
                self._views.append((parameter, mean.data_ptr()))
            elif parameter is not None and mean and parameter.grad is None:
                parameter.grad = gradient
        return True

    def _changed(self) -> bool:
        return any(p.grad is not gradient or gradient._version != version for p, gradient, version in self._sent)

    def _were_scaled(self) -> bool:
        """A GradScaler leaves versions as they are, so one that `join` was not given shows only in the numbers."""
        if self._unscales is None:
            self._unscales = self._measure() != self._sizes
        return self._unscales or self._scales_loss()

    def _measure(self) -> list[float]:
        return [gradient.detach().abs().sum().item() for _, gradient, _ in self._sent]

    def _drop(self) -> None:
        self._sent.clear()
        for parameter in self._parameters:
            if parameter is not None:
                parameter.grad = None

    def _options(self, again: bool, share_overflow: bool = False) -> BatchOptions:
        in_place = all(p.grad is not None and p.grad.data_ptr() == address for p, address in self._views)
        return BatchOptions(again, share_overflow, as_views=True, in_place=in_place)

    def _ready(self, steps: Steps, begun: Callable[[], None], index: int, parameter: torch.Tensor) -> None:
        begun()
        if (coming := steps.coming) is None or parameter.grad is None:
            return
        if self._begun != coming:
            self._begun = coming
            self._overlaps = steps.trainer.begin_backward(coming[0], self._options(coming[1]))
        if self._overlaps:
            self._sent.append((parameter, parameter.grad, parameter.grad._version))
            steps.trainer.use_stream(stream_of(self._device))
            steps.trainer.gradient_ready(index, export(self._names[index], parameter.grad))
