"""The optimisers, schedulers and scalers of a script, as one ring-mate hands them to another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import torch
from torch.optim import Optimizer

from fedring._errors import InputError, RunError
from fedring._torch import codec

_OWN_KEYS = ("params", "param_names")


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def _listed(given: Any, kind: type, what: str, expected: str) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, kind) else [given]
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{what} has a {type(item).__name__}; expected {expected}")
    return items


def _laid_out_like(parameter: torch.Tensor, value: object) -> object:
    """Fused optimisers take for granted that a moment has its parameter's strides."""
    if isinstance(value, torch.Tensor) and value.shape == parameter.shape and not parameter.is_contiguous():
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value


class TorchState:
    """Moments go by their parameter's name, so those of local tensors stay where they are."""

    def __init__(
        self,
        optimizer: Optimizer | Iterable[Optimizer] | None,
        others: Iterable[Stateful],
        shared_parameters: Callable[[], dict[str, torch.Tensor]],
    ) -> None:
        given = _listed(() if optimizer is None else optimizer, Optimizer, "optimizer", "a torch.optim.Optimizer")
        given += _listed(others, Stateful, "state", "something with state_dict and load_state_dict")
        self.optimizers: list[Optimizer] = [each for each in given if isinstance(each, Optimizer)]
        self._others: list[Stateful] = [each for each in given if not isinstance(each, Optimizer)]
        self._shared_parameters = shared_parameters
        self.with_moments = False
        """Members that train alone keep their own moments, and need only the settings and schedules."""

    def scales_loss(self) -> bool:
        """Whether an overflow may be a GradScaler's doing. If so, all members' scalers must see it and back off."""
        return any(isinstance(each, torch.amp.GradScaler) and each.get_scale() > 1 for each in self._others)

    def has_scheduler(self) -> bool:
        return any(isinstance(each, torch.optim.lr_scheduler.LRScheduler) for each in self._others)

    def save(self, allocate: Callable[[int], memoryview]) -> None:
        codec.encode(self._snapshot(), allocate)

    def load(self, data: memoryview) -> None:
        own = self._snapshot()
        theirs = codec.decode(data, own)
        if theirs["outline"] != own["outline"]:
            mismatch = f"a ring-mate's optimizer and state are {theirs['outline']}, and these are {own['outline']}"
            if self.with_moments:
                raise RunError(f"{mismatch}; make all parameter groups before join")
            warnings.warn(f"{mismatch}, so this trainer keeps its own", stacklevel=1)
            return
        for optimizer, state in zip(self.optimizers, theirs["optimizer"], strict=True):
            self._load(optimizer, state)
        for other, state in zip(self._others, theirs["state"], strict=True):
            other.load_state_dict(state)

    def reset(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=True)
            # Some optimisers make their state when they are constructed, so it is mended rather than removed.
            for moments in optimizer.state_dict()["state"].values():
                tensors = [each for each in moments.values() if isinstance(each, torch.Tensor)]
                if not all(each.to_dense().isfinite().all() for each in tensors):
                    for each in tensors:
                        each.zero_()

    def _travelling(self, optimizer: Optimizer) -> Iterator[tuple[int, str, torch.Tensor]]:
        """The parameters whose moments travel, each with its number in the optimiser's state_dict and its name."""
        if self.with_moments:
            names = {id(parameter): name for name, parameter in self._shared_parameters().items()}
            parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
            yield from ((number, names[id(p)], p) for number, p in enumerate(parameters) if id(p) in names)

    def _save(self, optimizer: Optimizer) -> dict[str, Any]:
        whole = optimizer.state_dict()
        return {
            **whole,
            "param_groups": [{k: v for k, v in group.items() if k not in _OWN_KEYS} for group in whole["param_groups"]],
            "state": {name: whole["state"].get(number, {}) for number, name, _ in self._travelling(optimizer)},
        }

    def _load(self, optimizer: Optimizer, theirs: dict[str, Any]) -> None:
        own = optimizer.state_dict()
        groups = [mine | settings for mine, settings in zip(own["param_groups"], theirs["param_groups"], strict=True)]
        moments = dict(own["state"])
        for number, name, parameter in self._travelling(optimizer):
            moments.pop(number, None)
            if given := theirs["state"].get(name):
                moments[number] = {key: _laid_out_like(parameter, value) for key, value in given.items()}
        optimizer.load_state_dict({**theirs, "param_groups": groups, "state": moments})

    def _snapshot(self) -> dict[str, Any]:
        return {
            "outline": [f"{type(each).__name__} with {len(each.param_groups)} groups" for each in self.optimizers]
            + [type(each).__name__ for each in self._others],
            "optimizer": [self._save(each) for each in self.optimizers],
            "state": [each.state_dict() for each in self._others],
        }
