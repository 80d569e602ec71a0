"""Saves and loads the state of one object of a script: an optimizer, a wrapper, a scheduler or any other.

A *part* adapts one such object to the `Part` interface. `part_set.PartSet` puts the parts together.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fedring._codec import is_storable
from fedring._snapshots import load_into, restore, snapshot
from fedring._torch.groups import add_groups
from fedring._torch.optimizers import layers_of, stepped_by
from fedring._torch.settings import Settings, factors_of, settings_in
from fedring._torch.shards import local_of

_PARAMETER_KEYS = ("params", "param_names")

NameOf = Callable[[torch.Tensor], tuple[str | None, bool]]
"""Returns a stepped tensor's name in the model, or None, and whether the ring shares the tensor's moments."""


class Part(Protocol):
    """One object's state, of which some is shared and the rest is this trainer's own, as in `ModelState`."""

    def shared(self) -> Any: ...

    def own(self) -> Any: ...

    def settings(self) -> Settings: ...

    def load_own(self, state: Any) -> None: ...

    def load_shared(self, state: Any) -> None: ...


def _laid_out_like(parameter: torch.Tensor, value: object) -> object:
    """Give a moment the strides of its parameter, which fused optimizers assume."""
    if isinstance(value, torch.Tensor) and value.shape == parameter.shape and not local_of(parameter).is_contiguous():
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value


class OptimizerPart:
    """A base optimizer. Moments are keyed by their parameter's name, so those of local tensors need not be shared."""

    def __init__(
        self, optimizer: Optimizer, name_of: NameOf, tensors: Callable[[], Mapping[str, torch.Tensor]]
    ) -> None:
        self._optimizer = optimizer
        self._name_of = name_of
        self._tensors = tensors
        self._first_groups = len(optimizer.param_groups)

    def shared(self) -> dict[str, Any]:
        whole = self._optimizer.state_dict()
        moments = self._moments(whole, shared=True)
        return {**whole, "param_groups": self._groups(whole), "state": moments, "added": self._added_groups()}

    def own(self) -> dict[str, Any]:
        outside = {key: each for _, key, each, shared in self._stepped() if key.startswith("#") and not shared}
        moments = self._moments(self._optimizer.state_dict(), shared=False)
        return {"state": moments, "tensors": outside, "added": self._added_groups()}

    def settings(self) -> Settings:
        return settings_in({"param_groups": self._groups(self._optimizer.state_dict())})

    def load_own(self, state: dict[str, Any]) -> None:
        self._set_added_groups(state["added"])
        for _, key, tensor, _ in self._stepped():
            if key in state["tensors"] and state["tensors"][key].shape == tensor.shape:
                tensor.detach().copy_(state["tensors"][key])
        self._load(self._optimizer.state_dict(), state["state"], shared=False)

    def load_shared(self, state: dict[str, Any]) -> None:
        add_groups(self._optimizer, state["added"][len(self._added_groups()) :], self._tensors)
        whole = self._optimizer.state_dict()
        theirs = dict(enumerate(state["param_groups"]))
        groups = [own | theirs.get(number, {}) for number, own in enumerate(whole["param_groups"])]
        rest = {key: value for key, value in state.items() if key != "added"}
        self._load({**rest, "state": whole["state"], "param_groups": groups}, state["state"], shared=True)

    def _added_groups(self) -> list[list[str | None]]:
        added = self._optimizer.param_groups[self._first_groups :]
        return [[self._name_of(each)[0] for each in group["params"]] for group in added]

    def _set_added_groups(self, added: list[list[str | None]]) -> None:
        """Make the added groups match `added`. A job that goes back to a checkpoint may have to lose a group again."""
        while len(self._added_groups()) > len(added):
            for each in self._optimizer.param_groups.pop()["params"]:
                self._optimizer.state.pop(each, None)
        add_groups(self._optimizer, added[len(self._added_groups()) :], self._tensors)

    def _stepped(self) -> Iterator[tuple[int, str, torch.Tensor, bool]]:
        """Yield (number, key, tensor, is shared) for each stepped tensor. A tensor without a name has the key "#N"."""
        for number, tensor in enumerate(stepped_by(self._optimizer)):
            name, shared = self._name_of(tensor)
            yield number, name or f"#{number}", tensor, shared

    @staticmethod
    def _groups(whole: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            {key: value for key, value in group.items() if key not in _PARAMETER_KEYS}
            for group in whole["param_groups"]
        ]

    def _moments(self, whole: dict[str, Any], shared: bool) -> dict[str, Any]:
        return {
            key: whole["state"].get(number, {}) for number, key, _, is_shared in self._stepped() if is_shared == shared
        }

    def _load(self, whole: dict[str, Any], saved: dict[str, Any], shared: bool) -> None:
        optimizer, moments = self._optimizer, dict(whole["state"])
        for number, key, tensor, is_shared in self._stepped():
            if is_shared == shared and key in saved:
                moments.pop(number, None)
                if saved[key]:
                    moments[number] = {name: _laid_out_like(tensor, value) for name, value in saved[key].items()}
        groups, state = optimizer.param_groups, optimizer.state
        optimizer.load_state_dict({**whole, "state": moments})
        # `load_state_dict` casts the state to each parameter's dtype, which would round the fp32 moments of a 16-bit
        # parameter.
        for number, _, tensor, _ in self._stepped():
            loaded = optimizer.state.get(tensor, {})
            for name, value in moments.get(number, {}).items():
                if isinstance(value, torch.Tensor) and getattr(loaded.get(name), "dtype", value.dtype) != value.dtype:
                    loaded[name] = value.to(loaded[name].device)
        # `load_state_dict` also makes new containers. Refill the old ones, which a wrapper may hold.
        containers: list[tuple[Any, Any]] = [
            (state, optimizer.state),
            *zip(groups, optimizer.param_groups, strict=True),
        ]
        for old, new in containers:
            contents = dict(new)
            old.clear()
            old.update(contents)
        optimizer.param_groups, optimizer.state = groups, state


class WrapperPart:
    """An optimizer's wrapper. Its attributes are saved, as its `state_dict` is often just the inner optimizer's."""

    def __init__(self, wrapper: object, is_shared: bool) -> None:
        self._wrapper = wrapper
        self._is_shared = is_shared
        self._inner = [each for each in layers_of(wrapper) if each is not wrapper]

    def shared(self) -> dict[str, Any]:
        return self._attributes() if self._is_shared else {}

    def own(self) -> dict[str, Any]:
        return {} if self._is_shared else self._attributes()

    def settings(self) -> Settings:
        return settings_in(self._attributes())

    def load_own(self, state: dict[str, Any]) -> None:
        parameters = self._parameters()
        for name, value in state.items():
            vars(self._wrapper)[name] = load_into(vars(self._wrapper).get(name), self._imported(value, parameters))

    def load_shared(self, state: dict[str, Any]) -> None:
        self.load_own(state)

    def _parameters(self) -> list[torch.Tensor]:
        return [each for inner in self._inner for each in stepped_by(inner)]

    def _attributes(self) -> dict[str, Any]:
        numbers = {id(each): number for number, each in enumerate(self._parameters())}
        theirs = {id(value) for inner in self._inner for value in (inner.state, inner.param_groups, inner.defaults)}
        attributes = {
            name: _exported(value, numbers)
            for name, value in vars(self._wrapper).items()
            if id(value) not in theirs and not callable(value) and not name.startswith(("_optimizer_", "param_groups"))
        }
        return {name: value for name, value in attributes.items() if is_storable(value)}

    def _imported(self, value: Any, parameters: list[torch.Tensor]) -> Any:
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and value[0] == "parameter":
            return parameters[value[1]]
        if isinstance(value, dict):
            return {self._imported(key, parameters): self._imported(each, parameters) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self._imported(each, parameters) for each in value)
        return value.to(parameters[0].device) if isinstance(value, torch.Tensor) and value.dim() > 0 else value


def _exported(value: Any, numbers: dict[int, int]) -> Any:
    """Return a copy of `value` in which each parameter is replaced by ("parameter", its number)."""
    if id(value) in numbers:
        return "parameter", numbers[id(value)]
    if isinstance(value, dict):
        return {_exported(key, numbers): _exported(each, numbers) for key, each in value.items()}
    return type(value)(_exported(each, numbers) for each in value) if type(value) in (list, tuple) else value


class ObjectPart:
    """A GradScaler, a random generator, a privacy accountant, or any other object with a `state_dict`."""

    def __init__(self, holder: object, is_shared: bool) -> None:
        self.holder = holder
        self._is_shared = is_shared

    def shared(self) -> Any:
        return snapshot(self.holder) if self._is_shared else None

    def own(self) -> Any:
        return None if self._is_shared else snapshot(self.holder)

    def settings(self) -> Settings:
        return settings_in(self.shared()) if self._is_shared else {}

    def load_own(self, state: Any) -> None:
        if not self._is_shared:
            restore(self.holder, state)

    def load_shared(self, state: Any) -> None:
        if self._is_shared:
            restore(self.holder, state)


class SchedulerPart:
    """A scheduler. An attribute that would need pickle, such as parsed arguments, is neither saved nor loaded."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._unstorable = {name for name, value in scheduler.state_dict().items() if not is_storable(value)}
        self._first = _copy_of(self.shared())
        self.goes_by_steps = isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau)

    def shared(self) -> dict[str, Any]:
        return {name: value for name, value in self._scheduler.state_dict().items() if name not in self._unstorable}

    def own(self) -> None:
        return None

    def settings(self) -> Settings:
        schedulers = [self._scheduler, *getattr(self._scheduler, "_schedulers", ())]
        return settings_in(self.shared()) | factors_of(f for e in schedulers for f in getattr(e, "lr_lambdas", ()))

    def load_own(self, state: None) -> None:
        pass

    def load_shared(self, state: dict[str, Any]) -> None:
        self._scheduler.load_state_dict(self._scheduler.state_dict() | state)

    def advance_to(self, state: dict[str, Any]) -> None:
        """Reset the scheduler, and step it as often as the saved scheduler had stepped under its other settings."""
        self.load_shared(_copy_of(self._first))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns of a scheduler that steps before its optimiser has.
            for _ in range(_steps_in(state) - _steps_in(self.shared())):
                self._scheduler.step()


def _copy_of(state: Any) -> Any:
    """Copy only the lists and dicts. A deep copy of a bound method would copy the whole optimizer."""
    if isinstance(state, list):
        return [_copy_of(each) for each in state]
    return {name: _copy_of(each) for name, each in state.items()} if type(state) is dict else state


def _steps_in(state: dict[str, Any]) -> int:
    """Return how often a scheduler has stepped. A ChainedScheduler has no count, so its first scheduler's is used."""
    return (
        _steps_in(state["_schedulers"][0])
        if "_schedulers" in state and "last_epoch" not in state
        else int(state.get("last_epoch", 0))
    )
