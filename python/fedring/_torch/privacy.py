"""Supports DP-SGD with Opacus, and makes sure that no unclipped gradient leaves the site.

A backward pass leaves raw gradients, which Opacus replaces with clipped and noised ones only inside its optimizer's
step. So no gradient is handed over during backward, and only Opacus's optimizer may change a shared parameter.
"""

from __future__ import annotations

import functools
import secrets
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._snapshots import Stateful, is_generator
from fedring._torch.global_weights import GlobalWeights
from fedring._torch.optimizers import Optimizers, layers_of, stepped_by
from fedring._torch.spending import Spending


def is_private_optimizer(optimizer: object) -> bool:
    opacus = sys.modules.get("opacus.optimizers")
    return opacus is not None and isinstance(optimizer, opacus.DPOptimizer)


def is_private(module: torch.nn.Module) -> bool:
    """Whether Opacus is attached. It sets `grad_sample` on each parameter that it computes per-sample gradients for."""
    return "opacus" in sys.modules and any(hasattr(each, "grad_sample") for each in module.parameters())


def _calling_optimizer(base: Optimizer) -> Any:
    """Return the Opacus optimizer that has called the current step of `base`, or None."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "step")
    return next((each for each in callers if is_private_optimizer(each) and base in list(layers_of(each))), None)


def divisor_of(private: Any) -> int | None:
    """Return the number by which Opacus divided the sum of the clipped gradients, or None if it did not divide.

    Weighting each member by this number gives the mean of the pooled batch.
    """
    if private.loss_reduction != "mean":
        return None
    return max(round(float(private.expected_batch_size) * private.accumulated_iterations), 1)


def noise_and_accountant_of(private: Any) -> list[object]:
    """Return a private optimizer's noise generator, and the accountant that it notifies of each step."""
    closure = [cell.cell_contents for cell in getattr(private.step_hook, "__closure__", None) or ()]
    return [each for each in (private.generator, *closure) if is_generator(each) or isinstance(each, Stateful)]


class PrivateSteps:
    """Charges each step of DP-SGD, and knows what a round may say of itself without noise."""

    def __init__(self, spending: Spending) -> None:
        self._spending = spending
        self._reseeded: WeakSet[Any] = WeakSet()
        self.expected_samples: int | None = None
        """Of the round's private steps, if it has had any. Poisson sampling makes the true count depend on the data."""

    def begin_round(self, number: int) -> None:
        self._spending.begin_round(number)
        self.expected_samples = None

    def renew_noise(self, private: Any) -> None:
        """A restored generator would put the same noise on other gradients, whose difference would then have none."""
        if self._spending.has_repeated and private not in self._reseeded and not private.secure_mode:
            private.generator = torch.Generator(private.params[0].device).manual_seed(secrets.randbits(63))
            self._reseeded.add(private)

    def note_step(self, private: Any) -> int:
        """Return the step's expected number of samples. Opacus has told its own accountant of the step by now."""
        histories = [found for each in noise_and_accountant_of(private) if (found := getattr(each, "history", None))]
        self._spending.charge(*map(float, histories[0][-1][:2] if histories else (private.noise_multiplier, 1)))
        samples = max(round(float(private.expected_batch_size or 1) * private.accumulated_iterations), 1)
        self.expected_samples = (self.expected_samples or 0) + samples
        return samples

    def end_round(self) -> float | None:
        return None if self.expected_samples is None else self._spending.end_round()


@contextmanager
def before_noise(callback: Callable[[Any], None]) -> Iterator[None]:
    """Within the block, call back with each Opacus optimizer that is about to add its noise."""
    opacus = sys.modules.get("opacus.optimizers")
    with ExitStack() as stack:
        for kind in filter(is_private_optimizer_class, vars(opacus).values() if opacus else ()):
            if (add_noise := vars(kind).get("add_noise")) is not None:
                stack.callback(setattr, kind, "add_noise", add_noise)
                kind.add_noise = functools.partialmethod(_call_both, callback, add_noise)
        yield


def is_private_optimizer_class(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, sys.modules["opacus.optimizers"].DPOptimizer)


def _call_both(private: Any, first: Callable[[Any], None], second: Callable[[Any], None]) -> None:
    first(private)
    second(private)


def _refusal(name: str) -> InputError:
    return InputError(
        f'the model uses Opacus, and "{name}" is trained outside its DPOptimizer, so an unclipped gradient would leave '
        "this site; step the optimizer that make_private returns, and freeze the rest or name it in `local`"
    )


class PrivacyCheck:
    """Raises InputError if an unclipped gradient could leave. A script may attach and detach Opacus within a round."""

    def __init__(self, module: torch.nn.Module, optimizers: Optimizers) -> None:
        self._module = module
        self._optimizers = optimizers
        self._has_private_optimizer = False
        self._is_private_round = False
        self._clipped: set[str] = set()  # The parameters that Opacus has stepped in this round.

    def applies(self) -> bool:
        """Whether Opacus is attached to the model, or has been at any time in this round."""
        self._is_private_round = self._is_private_round or is_private(self._module)
        return self._is_private_round

    def start(self, shared: Mapping[str, torch.Tensor]) -> None:
        """Before the first round, refuse the optimizers that `check_step` would refuse at their first step."""
        known = [each for each in self._optimizers.known if isinstance(each, Optimizer)]
        private = {id(p) for each in known if is_private_optimizer(each) for p in stepped_by(each)}
        stepped = {id(p) for each in known for p in stepped_by(each)}
        self._has_private_optimizer = bool(private)
        for name, parameter in shared.items() if private and self.applies() else []:
            if id(parameter) in stepped - private and parameter.requires_grad:
                raise _refusal(name)

    def check_step(self, base: Optimizer, trained: Mapping[str, torch.Tensor]) -> Any:
        """Refuse a step that applies a raw gradient to any of the shared parameters in `trained`.

        Return the Opacus optimizer that has called the step. Return None if there is none, or if `trained` is empty.
        """
        private = _calling_optimizer(base)
        for name, parameter in trained.items():
            if private is not None and getattr(parameter, "summed_grad", None) is not None:
                self._clipped.add(name)
                self._has_private_optimizer = True
            elif parameter.grad is not None:
                raise _refusal(name)
        return private if trained else None

    @contextmanager
    def watching(self, shared: Mapping[str, torch.Tensor], global_weights: GlobalWeights | None) -> Iterator[None]:
        """Surround a round, and refuse a script that applies raw gradients by hand or leaves them to the aggregator.

        There are no `global_weights` if the trainer sends gradients, and no weights.
        """
        self._is_private_round, self._clipped = is_private(self._module), set()
        watched = shared if "opacus" in sys.modules else {}
        with ExitStack() as hooks:
            for parameter in filter(lambda each: each.requires_grad, watched.values()):
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._note_gradient))
            yield
        if not self.applies():
            return
        for name, parameter in shared.items():
            if name in self._clipped:
                continue
            has_moved = global_weights is not None and global_weights.has_moved(name)
            has_unclaimed_gradient = parameter.grad is not None and not self._has_private_optimizer
            if has_moved or has_unclaimed_gradient:
                raise _refusal(name)
        if not is_private(self._module):  # Without Opacus, the next round would send the leftover raw gradients.
            for parameter in shared.values():
                parameter.grad = None

    def _note_gradient(self, parameter: torch.Tensor) -> None:
        self._is_private_round = self._is_private_round or hasattr(parameter, "grad_sample")
