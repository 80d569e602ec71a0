"""The state of one optimiser, wrapper, scheduler or other object of a script, as it is saved and loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.optim import Optimizer

from fedring._codec import is_storable
from fedring._snapshots import restore, snapshot
from fedring._torch.optimizers import layers_of, stepped_by

_PARAMETER_KEYS = ("params", "param_names")

NameOf = Callable[[torch.Tensor], tuple[str | None, bool]]
"""A stepped tensor's name in the model if it has one, and whether the ring shares its moments."""


def settings_in(state: object, path: str = "") -> dict[str, object]:
    """The numbers and words in a state, by their paths."""
    if state is None or isinstance(state, (bool, int, float, str)):
        return {path: state}
    if isinstance(state, torch.Tensor):
        return {path: state.item()} if state.dim() == 0 and path.endswith("lr") else {}
    items = state.items() if isinstance(state, dict) else enumerate(state) if isinstance(state, (list, tuple)) else []
    return {
        key: value for name, each in items for key, value in settings_in(each, f"{path}.{name}".lstrip(".")).items()
    }


class Part(Protocol):
    def shared(self) -> Any: ...

    def own(self) -> Any: ...

    def settings(self) -> dict[str, object]: ...

    def load_own(self, state: Any) -> None: ...

    def load_shared(self, state: Any, with_settings: bool) -> None:
        """Without settings, only what does not follow from the script's schedule is loaded."""


def _laid_out_like(parameter: torch.Tensor, value: object) -> object:
    """Fused optimisers take for granted that a moment has its parameter's strides."""
    if isinstance(value, torch.Tensor) and value.shape == parameter.shape and not parameter.is_contiguous():
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value


class OptimizerPart:
    """Moments go by their parameter's name, so those of local tensors stay where they are."""

    def __init__(self, optimizer: Optimizer, name_of: NameOf) -> None:
        self._optimizer = optimizer
        self._name_of = name_of

    def shared(self) -> dict[str, Any]:
        whole = self._optimizer.state_dict()
        return {**whole, "param_groups": self._groups(whole), "state": self._moments(whole, shared=True)}

    def own(self) -> dict[str, Any]:
        outside = {key: each for _, key, each, shared in self._stepped() if key.startswith("#") and not shared}
        return {"state": self._moments(self._optimizer.state_dict(), shared=False), "tensors": outside}

    def settings(self) -> dict[str, object]:
        return settings_in({"param_groups": self._groups(self._optimizer.state_dict())})

    def load_own(self, state: dict[str, Any]) -> None:
        for _, key, tensor, _ in self._stepped():
            if key in state["tensors"] and state["tensors"][key].shape == tensor.shape:
                tensor.detach().copy_(state["tensors"][key])
        self._load(self._optimizer.state_dict(), state["state"], shared=False)

    def load_shared(self, state: dict[str, Any], with_settings: bool) -> None:
        whole = self._optimizer.state_dict()
        groups = whole["param_groups"]
        if with_settings:
            groups = [own | theirs for own, theirs in zip(groups, state["param_groups"], strict=False)] + groups[
                len(state["param_groups"]) :
            ]
        self._load({**state, "state": whole["state"], "param_groups": groups}, state["state"], shared=True)

    def _stepped(self) -> Iterator[tuple[int, str, torch.Tensor, bool]]:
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
        # PyTorch rounds the state to each parameter's type, which would lose the fp32 moments of a 16-bit one.
        for number, _, tensor, _ in self._stepped():
            loaded = optimizer.state.get(tensor, {})
            for name, value in moments.get(number, {}).items():
                if isinstance(value, torch.Tensor) and getattr(loaded.get(name), "dtype", value.dtype) != value.dtype:
                    loaded[name] = value.to(loaded[name].device)
        # It also makes new containers, while a wrapper may hold the old ones.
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
    """A wrapper's `state_dict` is often just that of the optimiser inside it, so its attributes are saved instead."""

    def __init__(self, wrapper: object, is_shared: bool) -> None:
        self._wrapper = wrapper
        self._is_shared = is_shared
        self._inner = [each for each in layers_of(wrapper) if each is not wrapper]

    def shared(self) -> dict[str, Any]:
        return self._attributes() if self._is_shared else {}

    def own(self) -> dict[str, Any]:
        return {} if self._is_shared else self._attributes()

    def settings(self) -> dict[str, object]:
        return settings_in(self._attributes())

    def load_own(self, state: dict[str, Any]) -> None:
        parameters = self._parameters()
        for name, value in state.items():
            loaded = self._imported(value, parameters)
            if isinstance(container := vars(self._wrapper).get(name), dict):
                container.clear()
                container.update(loaded)
            else:
                vars(self._wrapper)[name] = _into(container, loaded)

    def load_shared(self, state: dict[str, Any], with_settings: bool) -> None:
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
    """With each parameter replaced by its number."""
    if id(value) in numbers:
        return "parameter", numbers[id(value)]
    if isinstance(value, dict):
        return {_exported(key, numbers): _exported(each, numbers) for key, each in value.items()}
    return type(value)(_exported(each, numbers) for each in value) if type(value) in (list, tuple) else value


def _into(own: Any, loaded: Any) -> Any:
    """The loaded value, in the tensors that are there already, since others may refer to those."""
    if isinstance(own, torch.Tensor) and isinstance(loaded, torch.Tensor) and own.shape == loaded.shape:
        own.detach().copy_(loaded.detach())
        return own
    if type(own) in (list, tuple) and type(own) is type(loaded) and len(own) == len(loaded):
        return type(own)(map(_into, own, loaded))
    return loaded


class ObjectPart:
    """A scheduler, a GradScaler, a generator, or anything else with a `state_dict`."""

    def __init__(self, holder: object, is_shared: bool) -> None:
        self.holder = holder
        self._is_shared = is_shared

    def shared(self) -> Any:
        return snapshot(self.holder) if self._is_shared else None

    def own(self) -> Any:
        return None if self._is_shared else snapshot(self.holder)

    def settings(self) -> dict[str, object]:
        return settings_in(self.shared()) if self._is_shared else {}

    def load_own(self, state: Any) -> None:
        if not self._is_shared:
            restore(self.holder, state)

    def load_shared(self, state: Any, with_settings: bool) -> None:
        if self._is_shared:
            restore(self.holder, state)
