"""Finds a script's optimizers, their wrappers and their schedulers, whether or not `join` was given them.

A *wrapper* holds another optimizer, as those of Opacus, Accelerate and Lookahead do. A wrapper may change the gradients
before it calls the inner optimizer. So fedring acts only on the step of a *base* optimizer, which holds no other
optimizer.
"""

from __future__ import annotations

import gc
import numbers
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fedring._errors import InputError
from fedring._snapshots import Stateful

SCHEDULERS = (LRScheduler, ReduceLROnPlateau)


def _held(holder: object, kind: type | tuple[type, ...]) -> list[Any]:
    """Return the instances of `kind` among the attributes of `holder`, including those in lists and tuples."""
    values = getattr(holder, "__dict__", {}).values()
    flat = (each for value in values for each in (value if isinstance(value, (list, tuple)) else [value]))
    return [each for each in flat if issubclass(type(each), kind) and each is not holder]


def is_wrapper(optimizer: object) -> bool:
    return bool(_held(optimizer, Optimizer))


def is_base(value: object) -> bool:
    return isinstance(value, Optimizer) and not is_wrapper(value)


def layers_of(optimizer: object) -> Iterator[Any]:
    """Yield the optimizer or wrapper, and then every optimizer nested in it."""
    yield optimizer
    for inner in _held(optimizer, Optimizer):
        yield from layers_of(inner)


def stepped_by(optimizer: Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _unique(items: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in items}.values())


def _listed(given: Any, what: str, is_right: Callable[[object], bool], expected: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not is_right(given) else [given]
    for item in items:
        if not is_right(item):
            raise InputError(f"{what} has a {type(item).__name__}; expected {expected}")
    return items


def _is_optimizer(value: object) -> bool:
    """Whether `value` is an optimizer or a wrapper. A scheduler also holds an optimizer, but has no `zero_grad`."""
    return isinstance(value, Optimizer) or (
        is_wrapper(value) and hasattr(value, "step") and hasattr(value, "zero_grad")
    )


def _is_plain(value: object) -> bool:
    """Whether `value` consists only of what a schedule would hold: numbers, strings, functions and optimizers.

    This tells a hand-written schedule from a script's trainer class, which may also have a `step` and an optimizer.
    """
    if isinstance(value, (list, tuple)):
        return all(map(_is_plain, value))
    is_function = callable(value) and not isinstance(value, torch.nn.Module)
    return value is None or is_function or isinstance(value, (str, numbers.Real, Optimizer))


def _takes_steps(kind: type) -> bool:
    """Whether the class has a `step` or a `zero_grad`, as optimizers, schedulers, scalers and accountants do.

    The test is by method, because a hand-written schedule such as Noam's may derive from no PyTorch class.
    """
    return any("step" in vars(base) or "zero_grad" in vars(base) for base in kind.__mro__)


def _is_accountant(kind: type) -> bool:
    accountants = sys.modules.get("opacus.accountants")
    return accountants is not None and accountants.IAccountant in kind.__mro__


class Optimizers:
    """A script's optimizers and the objects that go with them: those given to `join`, and those found by search."""

    def __init__(self, optimizer: object, state: object) -> None:
        given = _listed(() if optimizer is None else optimizer, "optimizer", _is_optimizer, "a torch.optim.Optimizer")
        given += _listed(
            state, "state", lambda each: isinstance(each, Stateful), "something with state_dict and load_state_dict"
        )
        layers = [layer for each in given if _is_optimizer(each) for layer in layers_of(each)]
        others = [(_held(each, SCHEDULERS) or [each])[0] if _only_wraps_scheduler(each) else each for each in given]
        self.given: list[Any] = _unique(layers + [each for each in others if not _is_optimizer(each)])
        """The optimizers and wrappers that `join` was given, followed by the other objects in `state`."""
        self.found: list[Any] = []
        """The optimizers, wrappers, schedulers and scalers that the script has for this model and did not give."""
        self.accountants: list[Any] = []
        """Opacus's privacy accountants. A script may make one before it makes a private optimizer."""
        # Optimizers outside `known` that stepped in the last round.
        self._unknown: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    @property
    def known(self) -> list[Any]:
        return self.given + self.found

    def bases(self, given_only: bool = False) -> list[Optimizer]:
        known = self.given if given_only else self.known
        return list(filter(is_base, known))

    def find(self, trains_model: Callable[[Optimizer], bool]) -> None:
        """Search all of the interpreter's objects, and set `found` and `accountants`.

        A match may be garbage, so the search is repeated after a collection. Without a match, that cost is saved.
        """
        if self._search(trains_model):
            gc.collect()
            found = self._search(trains_model)
            self.found = [each for each in found if not _is_accountant(type(each))]
            self.accountants = [each for each in found if _is_accountant(type(each))]

    def kept_from_last_round(self, stepped: list[Optimizer]) -> Optimizer | None:
        """Return an optimizer with moments that was made after the search and has stepped in two rounds in a row."""
        earlier, self._unknown = self._unknown, weakref.WeakSet(e for e in stepped if e not in self.bases())
        return next((each for each in stepped if each in earlier and each.state), None)

    def _search(self, trains_model: Callable[[Optimizer], bool]) -> list[Any]:
        everything = gc.get_objects()
        kinds = {kind for kind in set(map(type, everything)) if _takes_steps(kind)}
        objects = [each for each in everything if type(each) in kinds]
        bases = [each for each in objects if is_base(each) and hasattr(each, "param_groups") and trains_model(each)]
        ours = {id(each) for each in bases + self.bases(given_only=True)}

        def belongs(each: Any) -> bool:
            if isinstance(each, torch.amp.GradScaler):
                return each.is_enabled()
            if not any(id(layer) in ours for layer in layers_of(each)):
                return _is_accountant(type(each))
            return isinstance(each, (Optimizer, *SCHEDULERS)) or _is_plain(list(vars(each).values()))

        related = [each for each in objects if belongs(each)]
        nested = [inner for each in related + self.given for inner in _held(each, SCHEDULERS)]
        known = {id(each) for each in self.given + nested}
        return [each for each in related if id(each) not in known]

    def scales_loss(self) -> bool:
        """Whether a GradScaler may cause overflows. Every member's scaler must then see each overflow and back off."""
        return any(isinstance(each, torch.amp.GradScaler) and each.get_scale() > 1 for each in self.known)

    def has_given_scheduler(self) -> bool:
        return any(isinstance(each, SCHEDULERS) for each in self.given)


def _only_wraps_scheduler(value: object) -> bool:
    """Whether `value` comes from Accelerate and is no optimizer. Its scheduler wrapper has no state of its own."""
    return type(value).__module__.startswith("accelerate.") and not _is_optimizer(value)
