"""Hands a module's gradients to `_core` as backward produces them, so that sending overlaps the backward pass.

The end of a backward pass completes the reduction. In a ring, the members' mean then replaces each gradient. If the
uplink syncs gradients, the aggregator takes the step, and the gradients are dropped before the script's optimizer can
apply them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import torch

from fedring._core import BatchOptions, Trainer
from fedring._errors import InputError
from fedring._steps import Steps, Weighting
from fedring._torch import hooks
from fedring._torch.accumulation import LastMean
from fedring._torch.export import export, stream_of

if TYPE_CHECKING:
    from fedring._model import Entry


class Script(Protocol):
    """What `Gradients` needs to know about the script, and to tell it."""

    def scales_loss(self) -> bool: ...

    def is_private(self) -> bool:
        """Whether the script uses Opacus, so that the raw gradients of a backward pass must not be handed over."""

    def has_tables(self) -> bool:
        """Whether the model has embedding tables. Their rows step at each reduction, so no mean can be taken back."""

    def note_backward(self, is_over: bool) -> None: ...


class Gradients:
    """The gradients of a module's shared parameters.

    A large mean is not copied. Instead `.grad` becomes a view of the ring's buffer. If the script keeps that view, the
    next gradient is reduced in place.
    """

    def __init__(self, entries: list[Entry], device: torch.device, script: Script) -> None:
        self._names = [f"{entry.name}.grad" for entry in entries]
        self._entries = entries
        self._device = device
        self._script = script
        self._parameters: list[torch.Tensor | None] = []
        self._views: list[tuple[torch.Tensor, int]] = []  # (parameter, address of its last mean)
        self._withholds: bool | None = None  # Whether the current backward pass is private. None between passes.
        self._only: set[int] | None = None  # If set, only the parameters with these ids hand their gradients over.
        self._begun: Weighting | None = None
        self._overlaps = False
        self._last_mean: LastMean | None = None  # Kept until the next step or backward pass.
        self._taken_back: LastMean | None = None  # A mean that was taken back, kept until the next reduction.
        self._sent: list[tuple[torch.Tensor, torch.Tensor, int]] = []  # (parameter, gradient, gradient's version)
        self._sizes: list[float] = []  # The L1 norms of the sent gradients, until `_unscales` is known.
        self._unscales: bool | None = None

    @contextmanager
    def watching(self, parameters: dict[str, torch.Tensor], steps: Steps) -> Iterator[Callable[[], None]]:
        """Surround a round's body. Yield the function that a table calls when a backward pass reaches it."""
        self._parameters = [parameters.get(entry.name) for entry in self._entries]
        self._begun = self._withholds = self._last_mean = self._taken_back = None
        self._sent.clear()
        callbacks = [
            (p, functools.partial(self._ready, steps, i)) for i, p in enumerate(self._parameters) if p is not None
        ]
        start, end = (functools.partial(each, steps) for each in (self._start_backward, self._end_backward))
        with hooks.during_backward(callbacks, start, end) as reached:
            yield reached
            self._last_mean = self._taken_back = None
            if steps.one_only:
                self._end_step(steps)

    def _end_step(self, steps: Steps) -> None:
        """End a single-step round.

        Until the script steps, a gradient may still be scaled or unclipped, so its batches are postponed to the next
        round. A model with tables cannot postpone, because the rows cannot wait.
        """
        has_batches = steps.accumulating or steps.reductions > 0
        if has_batches and steps.waits_for_step and not steps.over and not self._script.has_tables():
            steps.put_off()
            return
        if steps.accumulating and not self._script.is_private():
            steps.reduce()
        self._drop()  # The aggregator applies these gradients, so they must not add to the next round's.

    def guard(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        """Before an optimizer's step, make sure that it applies only the ring's mean, so that the replicas stay equal.

        If the aggregator takes the step, send it the gradients as they are now. The optimizer is then left with only
        the gradients of local tensors.
        """
        if steps.one_only and getattr(optimizer, "grad_scale", None) is not None:
            raise InputError("the aggregator would get scaled gradients; call scaler.unscale_ before a fused step")
        revised = steps.one_only and not steps.over and (self._changed() or (self._sent and self._were_scaled()))
        if steps.outstanding or revised:
            steps.reduce()
        self._let_step(optimizer, steps)

    def guard_private(
        self, optimizer: torch.optim.Optimizer, steps: Steps, clipped: set[int], weight: int | None
    ) -> None:
        """Like `guard`, for a step in which Opacus has just replaced the gradients of the `clipped` parameters."""
        self._only = clipped
        try:
            steps.reduce(weight)
        finally:
            self._only = None
        self._let_step(optimizer, steps)

    def _let_step(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        self._last_mean = None
        steps.note_step(optimizer)
        # An optimizer skips a parameter that has no gradient.
        if steps.one_only:
            steps.over = True
            self._drop()
        elif not steps.may_step:
            optimizer.zero_grad(set_to_none=True)

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        taken_back, self._taken_back, self._last_mean = self._taken_back, None, None
        if not self._reduce(trainer, weighting):
            return False
        weight, members = weighting.weight, trainer.last_step().members
        if taken_back and members != taken_back.members:
            # A ring-mate has run out of data. Its gradients are only in the mean that was taken back.
            if members > 1:
                self._set_gradients(self._own_gradients(trainer))
            taken_back.put_mean_back()
            weight = weight - taken_back.weight or weight
            if members > 1 and not self._reduce(trainer, Weighting(0, weight)):
                return False
            members = trainer.last_step().members
        if members > 1 and not self._script.has_tables():
            self._last_mean = LastMean([p for p in self._parameters if p is not None], weight, members)
        return True

    def _reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        samples = weighting.samples or weighting.weight
        if self._changed():
            # Start over: a hook or a failed pass has changed a gradient that was sent.
            trainer.begin_backward(samples, self._options(weighting))
        self._begun = None
        self._sent.clear()
        own = [
            None if p is None or (self._only is not None and id(p) not in self._only) else p.grad
            for p in self._parameters
        ]
        # A parameter without a gradient still needs room for the mean, as a ring-mate's batch may have reached it.
        gradients = [
            p if p is None else torch.empty_like(p) if g is None else g.resolve_conj()
            for p, g in zip(self._parameters, own, strict=True)
        ]
        trainer.use_stream(stream_of(self._device))
        reached = [each is not None for each in own]
        means = trainer.reduce(
            samples, self._exported(gradients), reached, self._options(weighting, self._script.scales_loss())
        )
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
                parameter.grad = torch.view_as_complex(mean) if parameter.is_complex() else mean
                self._views.append((parameter, mean.data_ptr()))
            elif parameter is not None and mean and parameter.grad is not gradient:
                parameter.grad = gradient
        return True

    def _own_gradients(self, trainer: Trainer) -> list[torch.Tensor | None]:
        """Return this member's own gradients from the last reduction, one for each trained parameter."""
        gradients = [p if p is None else torch.empty_like(p) for p in self._parameters]
        trainer.use_stream(stream_of(self._device))
        reached = trainer.take_gradient_back(self._exported(gradients))
        return [each if was else None for each, was in zip(gradients, reached, strict=True) if each is not None]

    def _set_gradients(self, gradients: list[torch.Tensor | None]) -> None:
        for parameter, gradient in zip([p for p in self._parameters if p is not None], gradients, strict=True):
            parameter.grad = gradient

    def _exported(self, gradients: list[torch.Tensor | None]) -> list[object]:
        return [None if g is None else export(name, g) for name, g in zip(self._names, gradients, strict=True)]

    def _changed(self) -> bool:
        """Whether any gradient was replaced or modified after it was sent."""
        return any(p.grad is not gradient or gradient._version != version for p, gradient, version in self._sent)

    def _were_scaled(self) -> bool:
        """Whether the gradients were sent with a loss scale, which the script has removed since.

        Unscaling does not change a gradient's version, so an unknown GradScaler shows only in the gradients' norms.
        """
        if self._unscales is None:
            self._unscales = self._measure() != self._sizes
        return self._unscales or self._script.scales_loss()

    def _measure(self) -> list[float]:
        return [gradient.detach().abs().sum().item() for _, gradient, _ in self._sent]

    def _drop(self) -> None:
        self._sent.clear()
        for parameter in self._parameters:
            if parameter is not None:
                parameter.grad = None

    def _options(self, weighting: Weighting, share_overflow: bool = False) -> BatchOptions:
        in_place = all(p.grad is not None and p.grad.data_ptr() == address for p, address in self._views)
        return BatchOptions(
            weighting.samples == 0, share_overflow, True, in_place, weighting.weight, weighting.accumulated
        )

    def _start_backward(self, steps: Steps) -> None:
        leftover, steps.leftover = steps.leftover, None
        if leftover and any(p is not None and p.grad is not None and p.grad.any() for p in self._parameters):
            steps.carry(leftover)
        mean, self._last_mean = self._last_mean, None
        if mean and mean.is_intact():
            mean.replace_by_own(self._own_gradients(steps.trainer))
            steps.carry(Weighting(0, mean.weight))
            self._taken_back = mean

    def _ready(self, steps: Steps, index: int, parameter: torch.Tensor) -> None:
        if self._withholds is None:
            self._withholds = self._script.is_private()
            self._script.note_backward(is_over=False)
        if self._withholds or (coming := steps.coming) is None or parameter.grad is None:
            return
        if self._begun != coming:
            self._begun = coming
            self._overlaps = steps.trainer.begin_backward(coming.samples or coming.weight, self._options(coming))
        if self._overlaps:
            if parameter.grad.is_conj():
                parameter.grad = parameter.grad.resolve_conj()
            self._sent.append((parameter, parameter.grad, parameter.grad._version))
            steps.trainer.use_stream(stream_of(self._device))
            steps.trainer.gradient_ready(index, export(self._names[index], parameter.grad))

    def _end_backward(self, steps: Steps) -> None:
        self._withholds = None
        if steps.deferring or self._script.is_private():
            steps.defer()
        else:
            steps.reduce()
        self._script.note_backward(is_over=True)
