"""Compares the settings of optimizers and schedulers.

The *settings* of a state are its scalars and strings, keyed by their dotted paths, such as "param_groups.0.lr". The
settings from before the first round tell whether two states come from the same script, however far each has trained.
"""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

Settings = dict[str, object]

_PROBED_STEPS = (0, *(2**power for power in range(21)))


def _children(state: object, path: str) -> Iterable[tuple[Any, Any, str]]:
    items = state.items() if isinstance(state, dict) else enumerate(state) if isinstance(state, (list, tuple)) else []
    return ((key, each, f"{path}.{key}".lstrip(".")) for key, each in items)


def settings_in(state: object, path: str = "") -> Settings:
    if state is None or isinstance(state, (bool, str)):
        return {path: state}
    if isinstance(state, numbers.Real):
        return {path: int(state) if isinstance(state, numbers.Integral) else float(state)}
    if isinstance(state, torch.Tensor):
        return {path: state.item()} if state.dim() == 0 and path.endswith("lr") else {}
    return {key: value for _, each, inner in _children(state, path) for key, value in settings_in(each, inner).items()}


def factors_of(functions: Iterable[Callable[[int], float]]) -> Settings:
    """Sample each function of a LambdaLR. A setting such as the length of a warm-up shows only in those values."""
    factors: Settings = {}
    for number, function in enumerate(functions):
        with contextlib.suppress(Exception):  # A function may be undefined past the script's last step.
            for step in _PROBED_STEPS:
                factors[f"lr_lambdas[{number}]({step})"] = float(f"{function(step):.12g}")
    return factors


def changed_settings(own: Mapping[str, object], theirs: Mapping[str, object]) -> Settings:
    """Return the settings in `own` that differ from those in `theirs`."""
    return {name: value for name, value in own.items() if repr(value) != repr(theirs.get(name))}


def difference(key: str, own: Settings | None, theirs: Settings | None, there: str) -> str | None:
    """Describe the first difference, or return None. `key` names the object, and `there` says where `theirs` is."""
    if own is None or theirs is None:
        return f"{key} is only {there if own is None else 'here'}"
    for name in [*changed_settings(own, theirs), *changed_settings(theirs, own)]:
        return f"{name} of {key} is {own.get(name)} here and {theirs.get(name)} {there}"
    return None


def with_settings(state: Any, settings: Settings, path: str = "") -> Any:
    """Return a copy of `state` in which `settings` replace the values at their paths."""
    if path in settings:
        return state.new_tensor(settings[path]) if isinstance(state, torch.Tensor) else settings[path]
    if not settings or not isinstance(state, (dict, list, tuple)):
        return state
    result = list(state) if isinstance(state, tuple) else copy.copy(state)
    for key, each, inner in _children(state, path):
        result[key] = with_settings(each, settings, inner)
    return tuple(result) if isinstance(state, tuple) else result
