"""The optimisers, schedulers and scalers of a script, as one ring-mate hands them to another."""

from __future__ import annotations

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

    def save(self, allocate: Callable[[int], memoryview]) -> None:
        codec.encode(self._snapshot(), allocate)

    def load(self, data: memoryview) -> None:
        own = self._snapshot()
        theirs = codec.decode(data, own)
        if theirs["outline"] != own["outline"]:
            raise RunError(f"a ring-mate's optimizer and state are {theirs['outline']}, and these are {own['outline']}")
        for optimizer, state in zip(self.optimizers, theirs["optimizer"], strict=True):
            for group, settings in zip(optimizer.param_groups, state["param_groups"], strict=True):
                group.update(settings)
            for name, parameter in self._named_parameters(optimizer):
                optimizer.state.pop(parameter, None)
                if moments := state["state"].get(name):
                    optimizer.state[parameter] = {k: _laid_out_like(parameter, v) for k, v in moments.items()}
        for other, state in zip(self._others, theirs["state"], strict=True):
            other.load_state_dict(state)

    def reset(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=True)
            # Some optimisers make their state when they are constructed, so it is mended rather than removed.
            for moments in optimizer.state.values():
                tensors = [each for each in moments.values() if isinstance(each, torch.Tensor)]
                if not all(each.isfinite().all() for each in tensors):
                    for each in tensors:
                        each.zero_()

    def _named_parameters(self, optimizer: Optimizer) -> Iterator[tuple[str, torch.Tensor]]:
        if self.with_moments:
            stepped = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
            yield from (item for item in self._shared_parameters().items() if id(item[1]) in stepped)

    def _snapshot(self) -> dict[str, Any]:
        return {
            "outline": [f"{type(each).__name__} with {len(each.param_groups)} groups" for each in self.optimizers]
            + [type(each).__name__ for each in self._others],
            "optimizer": [
                {
                    "param_groups": [{k: v for k, v in g.items() if k not in _OWN_KEYS} for g in each.param_groups],
                    "state": {name: each.state.get(p, {}) for name, p in self._named_parameters(each)},
                }
                for each in self.optimizers
            ],
            "state": [each.state_dict() for each in self._others],
        }
