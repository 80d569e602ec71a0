"""A script's optimisers, the wrappers around them and their schedulers, whether or not `join` was told of them.

A wrapper, such as those of Opacus, Accelerate and Lookahead, may change the gradients before it calls the optimiser
inside it. So fedring acts only on a *base* optimiser, which has no other inside it.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fedring._errors import InputError
from fedring._snapshots import Stateful

SCHEDULERS = (LRScheduler, ReduceLROnPlateau)


def _held(holder: object, kind: type | tuple[type, ...]) -> list[Any]:
    values = getattr(holder, "__dict__", {}).values()
    flat = (each for value in values for each in (value if isinstance(value, (list, tuple)) else [value]))
    return [each for each in flat if isinstance(each, kind) and each is not holder]


def is_wrapper(optimizer: object) -> bool:
    return bool(_held(optimizer, Optimizer))


def layers_of(optimizer: object) -> Iterator[Any]:
    """The optimiser or wrapper, and all that are inside it."""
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
    """A scheduler has a `step` and holds an optimiser too, and has no parameter groups."""
    return isinstance(value, Optimizer) or (
        is_wrapper(value) and hasattr(value, "step") and hasattr(value, "zero_grad")
    )


class Optimizers:
    def __init__(self, optimizer: object, state: object) -> None:
        given = _listed(() if optimizer is None else optimizer, "optimizer", _is_optimizer, "a torch.optim.Optimizer")
        given += _listed(
            state, "state", lambda each: isinstance(each, Stateful), "something with state_dict and load_state_dict"
        )
        layers = [layer for each in given if _is_optimizer(each) for layer in layers_of(each)]
        others = [(_held(each, SCHEDULERS) or [each])[0] if _only_wraps_scheduler(each) else each for each in given]
        self.given: list[Any] = _unique(layers + [each for each in others if not _is_optimizer(each)])
        """Optimisers and their wrappers, and then the rest of `state`."""
        self.found: list[Any] = []
        """The like that the script has for this model, and has not given."""

    def bases(self, given_only: bool = False) -> list[Optimizer]:
        known = self.given if given_only else self.given + self.found
        return [each for each in known if isinstance(each, Optimizer) and not is_wrapper(each)]

    def find(self, trains_model: Callable[[Optimizer], bool]) -> None:
        """Looks through all of the interpreter's objects. Garbage is collected first only if it could matter."""
        if self._search(trains_model):
            gc.collect()
            self.found = self._search(trains_model)

    def _search(self, trains_model: Callable[[Optimizer], bool]) -> list[Any]:
        objects = [
            each for each in gc.get_objects() if issubclass(type(each), (Optimizer, torch.amp.GradScaler, *SCHEDULERS))
        ]
        bases = [
            each
            for each in objects
            if isinstance(each, Optimizer)
            and not is_wrapper(each)
            and hasattr(each, "param_groups")
            and trains_model(each)
        ]
        ours = {id(each) for each in bases + self.bases(given_only=True)}

        def belongs(each: Any) -> bool:
            if isinstance(each, torch.amp.GradScaler):
                return each.is_enabled()
            return any(id(layer) in ours for layer in layers_of(each))

        related = [each for each in objects if belongs(each)]
        nested = [inner for each in related + self.given for inner in _held(each, SCHEDULERS)]
        known = {id(each) for each in self.given + nested}
        return [each for each in related if id(each) not in known]

    def scales_loss(self) -> bool:
        """Whether an overflow may be a GradScaler's doing. If so, all members' scalers must see it and back off."""
        return any(isinstance(each, torch.amp.GradScaler) and each.get_scale() > 1 for each in self.given + self.found)

    def has_given_scheduler(self) -> bool:
        return any(isinstance(each, SCHEDULERS) for each in self.given)


def _only_wraps_scheduler(value: object) -> bool:
    """As Accelerate's does, which has no state of its own."""
    return type(value).__module__.startswith("accelerate.") and not _is_optimizer(value)
