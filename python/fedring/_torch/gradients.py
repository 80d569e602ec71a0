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

    @contextmanager
    def watching(self, parameters: dict[str, torch.Tensor], steps: Steps, begun: Callable[[], None]) -> Iterator[None]:
        """`begun` is told that a backward pass is under way."""
        self._parameters = [parameters.get(entry.name) for entry in self._entries]
        self._begun = None
        self._sent.clear()
        callbacks = [
            (p, functools.partial(self._ready, steps, begun, i))
            for i, p in enumerate(self._parameters)
            if p is not None
        ]
        with hooks.during_backward(callbacks, steps.end_backward):
            yield

    def reduce(self, trainer: Trainer, samples: int, again: bool) -> bool:
        if trainer.pushes_gradients and self._scales_loss():
            raise InputError("the aggregator applies the gradients as they are, so no GradScaler may scale the loss")
        if any(p.grad is not gradient or gradient._version != version for p, gradient, version in self._sent):
            trainer.begin_backward(samples, self._options(again))  # A hook or a failed pass came in between.
        self._begun = None
        self._sent.clear()
        reached = [p is not None and p.grad is not None for p in self._parameters]
        # A ring-mate's batch may have reached what this one has not.
        gradients = [p if p is None else torch.empty_like(p) if p.grad is None else p.grad for p in self._parameters]
        arrays = [None if g is None else export(name, g) for name, g in zip(self._names, gradients, strict=True)]
        trainer.use_stream(stream_of(self._device))
        means = trainer.reduce(samples, arrays, reached, self._options(again, self._scales_loss()))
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
