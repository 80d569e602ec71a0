"""Hands a module's gradients to `_core` as backward produces them, so that sending overlaps the backward pass.

The end of a backward pass completes the reduction. In a ring, the members' mean then replaces each gradient. If the
uplink syncs gradients, the aggregator takes the step, and the gradients are dropped before the script's optimizer can
apply them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from fedring._core import BatchOptions, Trainer
from fedring._errors import InputError
from fedring._model import Entry
from fedring._steps import Steps, Weighting
from fedring._torch import hooks
from fedring._torch.accumulation import LastMean
from fedring._torch.export import export, stream_of


class _SentGradients:
    """The gradients that `_core` has been given. If the script changes one afterwards, all must be sent again."""

    def __init__(self) -> None:
        self._sent: list[tuple[torch.Tensor, torch.Tensor, int]] = []  # (parameter, gradient, gradient's version)
        self._norms: list[float] = []  # The gradients' L1 norms as they were sent, until `_script_unscales` is known.
        self._script_unscales: bool | None = None

    def __bool__(self) -> bool:
        return bool(self._sent)

    def add(self, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        self._sent.append((parameter, gradient, gradient._version))

    def set_all(self, parameters: list[torch.Tensor | None]) -> None:
        self._sent = [(p, p.grad, p.grad._version) for p in parameters if p is not None and p.grad is not None]
        self._norms = self._measure() if self._script_unscales is None else []

    def clear(self) -> None:
        self._sent.clear()

    def have_changed(self) -> bool:
        """Whether any gradient was replaced or modified after it was sent."""
        return any(p.grad is not gradient or gradient._version != version for p, gradient, version in self._sent)

    def were_unscaled(self) -> bool:
        """Whether the script removes a loss scale after `set_all`. The first answer holds for the whole run.

        Unscaling does not change a gradient's version, so an unknown GradScaler shows only in the gradients' norms.
        """
        if self._script_unscales is None:
            self._script_unscales = self._measure() != self._norms
        return self._script_unscales

    def _measure(self) -> list[float]:
        return [gradient.detach().abs().sum().item() for _, gradient, _ in self._sent]


class Gradients:
    """The gradients of a module's shared parameters.

    A large mean is not copied. Instead `.grad` becomes a view of the ring's buffer. If the script keeps that view, the
    next gradient is reduced in place.

    has_tables: the rows of an embedding table step at each reduction, so with tables no mean can be taken back.
    scales_loss: returns whether the script uses a GradScaler.
    is_private: returns whether the script uses Opacus. The raw gradients of a backward pass are then not handed over.
    """

    def __init__(
        self,
        entries: list[Entry],
        device: torch.device,
        *,
        has_tables: bool,
        scales_loss: Callable[[], bool],
        is_private: Callable[[], bool],
    ) -> None:
        self._names = [f"{entry.name}.grad" for entry in entries]
        self._entries = entries
        self._device = device
        self._has_tables = has_tables
        self._scales_loss = scales_loss
        self._is_private = is_private
        self._parameters: list[torch.Tensor | None] = []
        self._views: list[tuple[torch.Tensor, int]] = []  # (parameter, address of its last mean)
        self._is_private_pass: bool | None = None  # None between backward passes.
        self._only: set[int] | None = None  # If set, only the parameters with these ids hand their gradients over.
        self._begun: Weighting | None = None  # The weighting of the reduction that `_core` has begun.
        self._overlaps = False  # Whether that reduction takes gradients before the backward pass has ended.
        self._last_mean: LastMean | None = None  # Kept until the next step or backward pass.
        self._taken_back: LastMean | None = None  # A mean that was taken back, kept until the next reduction.
        self._sent = _SentGradients()

    @contextmanager
    def watching(
        self,
        parameters: dict[str, torch.Tensor],
        steps: Steps,
        at_first_gradient: Callable[[], None],
        after_backward: Callable[[], None],
    ) -> Iterator[Callable[[], None]]:
        """Surround a round's body. Yield the function that a table calls when a backward pass reaches it.

        The two callbacks are called once in each backward pass.
        """
        self._parameters = [parameters.get(entry.name) for entry in self._entries]
        self._begun = self._is_private_pass = self._last_mean = self._taken_back = None
        self._sent.clear()
        callbacks = [
            (p, functools.partial(self._ready, steps, at_first_gradient, i))
            for i, p in enumerate(self._parameters)
            if p is not None
        ]
        start = functools.partial(self._start_backward, steps)
        end = functools.partial(self._end_backward, steps, after_backward)
        with hooks.during_backward(callbacks, start, end) as reached:
            yield reached
            self._last_mean = self._taken_back = None
            if steps.is_single_step:
                self._end_step(steps)

    def _end_step(self, steps: Steps) -> None:
        """End a single-step round.

        Until the script steps, a gradient may still be scaled or unclipped, so its batches are postponed to the next
        round. A model with tables cannot postpone, because the rows cannot wait.
        """
        has_batches = steps.accumulating or steps.reductions > 0
        if has_batches and steps.waits_for_step and not steps.has_stepped and not self._has_tables:
            steps.postpone()
            return
        if steps.accumulating and not self._is_private():
            steps.reduce()
        self._drop()  # The aggregator applies these gradients, so they must not add to the next round's.

    def sync_before_step(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        """Before an optimizer's step, make sure that it applies only the ring's mean, so that the replicas stay equal.

        If the aggregator takes the step, send it the gradients as they are now. The optimizer is then left with only
        the gradients of local tensors.
        """
        if steps.is_single_step and getattr(optimizer, "grad_scale", None) is not None:
            raise InputError("the aggregator would get scaled gradients; call scaler.unscale_ before a fused step")
        revised = steps.is_single_step and not steps.has_stepped and (self._sent.have_changed() or self._were_scaled())
        if steps.outstanding or revised:
            steps.reduce()
        self._allow_step(optimizer, steps)

    def sync_before_private_step(
        self, optimizer: torch.optim.Optimizer, steps: Steps, clipped: set[int], weight: int | None
    ) -> None:
        """Like `sync_before_step`, after Opacus has replaced the gradients of the `clipped` parameters."""
        self._only = clipped
        try:
            steps.reduce(weight)
        finally:
            self._only = None
        self._allow_step(optimizer, steps)

    def _allow_step(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        self._last_mean = None
        steps.note_step(optimizer)
        # An optimizer skips a parameter that has no gradient.
        if steps.is_single_step:
            steps.has_stepped = True
            self._drop()
        elif not steps.may_step:
            optimizer.zero_grad(set_to_none=True)

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        taken_back, self._taken_back, self._last_mean = self._taken_back, None, None
        if not self._reduce(trainer, weighting):
            return False
        weight, members = weighting.weight, trainer.last_step().members
        if taken_back and members != taken_back.members:
            # A peer has run out of data. Its gradients are only in the mean that was taken back.
            if members > 1:
                self._set_gradients(self._own_gradients(trainer))
            taken_back.put_mean_back()
            weight = weight - taken_back.weight or weight
            if members > 1 and not self._reduce(trainer, Weighting(0, weight)):
                return False
            members = trainer.last_step().members
        if members > 1 and not self._has_tables:
            self._last_mean = LastMean([p for p in self._parameters if p is not None], weight, members)
        return True

    def _reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        samples = weighting.samples or weighting.weight
        if self._sent.have_changed():
            # Start over: a hook or a failed pass has changed a gradient that was sent.
            trainer.begin_backward(samples, self._options(weighting))
        self._begun = None
        self._sent.clear()
        own = [
            None if p is None or (self._only is not None and id(p) not in self._only) else p.grad
            for p in self._parameters
        ]
        # A parameter without a gradient still needs room for the mean, as a peer's batch may have reached it.
        gradients = [
            p if p is None else torch.empty_like(p) if g is None else g.resolve_conj()
            for p, g in zip(self._parameters, own, strict=True)
        ]
        trainer.use_stream(stream_of(self._device))
        reached = [each is not None for each in own]
        means = trainer.reduce(
            samples, self._exported(gradients), reached, self._options(weighting, self._scales_loss())
        )
        if trainer.pushes_gradients:
            self._sent.set_all(self._parameters)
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

    def _were_scaled(self) -> bool:
        return bool(self._sent) and (self._sent.were_unscaled() or self._scales_loss())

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

    def _ready(self, steps: Steps, at_first_gradient: Callable[[], None], index: int, parameter: torch.Tensor) -> None:
        if self._is_private_pass is None:
            self._is_private_pass = self._is_private()
            at_first_gradient()
        if self._is_private_pass or (weighting := steps.next_weighting) is None or parameter.grad is None:
            return
        if self._begun != weighting:
            self._begun = weighting
            self._overlaps = steps.trainer.begin_backward(
                weighting.samples or weighting.weight, self._options(weighting)
            )
        if self._overlaps:
            if parameter.grad.is_conj():
                parameter.grad = parameter.grad.resolve_conj()
            self._sent.add(parameter, parameter.grad)
            steps.trainer.use_stream(stream_of(self._device))
            steps.trainer.gradient_ready(index, export(self._names[index], parameter.grad))

    def _end_backward(self, steps: Steps, after_backward: Callable[[], None]) -> None:
        self._is_private_pass = None
        if steps.deferring or self._is_private():
            steps.defer()
        else:
            steps.reduce()
        after_backward()
