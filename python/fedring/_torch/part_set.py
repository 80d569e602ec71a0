"""Saves and loads all of a script's parts together, and reconciles their settings with those of the saved parts.

A part's *key* is its class's name, such as "AdamW", with more words where that name alone would be ambiguous.

Each part's settings from before the first round are saved too. After a restart, a setting that the script has changed
overrides the saved one. State from a peer with other settings is an error in lockstep, and is ignored with a
warning otherwise.
"""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer

from fedring._codec import is_storable
from fedring._errors import InputError
from fedring._snapshots import Stateful
from fedring._torch import privacy
from fedring._torch.optimizers import Optimizers, is_base, is_wrapper, layers_of, stepped_by
from fedring._torch.parts import ObjectPart, OptimizerPart, Part, SchedulerPart, WrapperPart
from fedring._torch.settings import Settings, changed_settings, difference, with_settings
from fedring._torch.stepping import SteppedNames

AllSettings = dict[str, Settings]
"""The settings of each part, by the part's key."""


@dataclass(frozen=True)
class _Item:
    holder: Any
    part: Part
    is_given: bool
    is_shared: bool


class PartSet:
    def __init__(self, names: SteppedNames) -> None:
        self._names = names
        self._items: dict[str, _Item] = {}
        self._settings: AllSettings = {}
        self._saved_settings: AllSettings | None = None  # The settings in the saved state that this process loaded.

    def start(self, optimizers: Optimizers) -> None:
        """Make a part for each object that `optimizers` knows, and note its settings."""
        found = sorted(optimizers.found, key=self._label_of)
        numbers: collections.Counter[str] = collections.Counter()
        for holder in optimizers.given + found:
            is_given = not any(holder is each for each in found)
            label = type(holder).__name__ if is_given else self._label_of(holder)
            numbers[label] += 1
            key = label if numbers[label] == 1 else f"{label} {numbers[label]}"
            item = self._item_for(holder, is_given)
            if is_given or is_storable([item.part.shared(), item.part.own()]):
                self._items[key] = item
            else:
                warnings.warn(f"the state of {key} needs pickle, so a restart would reset it", stacklevel=5)
            if privacy.is_private_optimizer(holder):
                for each in privacy.noise_and_accountant_of(holder):
                    self._items[f"{type(each).__name__} of {key}"] = _Item(each, ObjectPart(each, False), False, False)
        held = {id(item.holder) for item in self._items.values()}
        for number, each in enumerate(each for each in optimizers.accountants if id(each) not in held):
            self._items[f"{type(each).__name__} {number + 1}"] = _Item(each, ObjectPart(each, False), False, False)
        self._settings = {key: item.part.settings() for key, item in self._items.items()}

    def shared(self) -> dict[str, Any]:
        return {
            "settings": {key: self._settings[key] for key, item in self._items.items() if item.is_shared},
            "given": [key for key, item in self._items.items() if item.is_shared and item.is_given],
            "parts": {key: item.part.shared() for key, item in self._items.items() if item.is_shared},
        }

    def own(self) -> dict[str, Any]:
        return {"settings": self._settings, "parts": {key: item.part.own() for key, item in self._items.items()}}

    def base_optimizers(self) -> dict[str, Optimizer]:
        return {key: item.holder for key, item in self._items.items() if isinstance(item.part, OptimizerPart)}

    def load_own(self, saved: dict[str, Any], warn: Callable[[str], None]) -> None:
        self._saved_settings = saved["settings"]
        for key, item in self._items.items():
            if key in saved["parts"]:
                changed = changed_settings(self._settings[key], saved["settings"][key])
                item.part.load_own(with_settings(saved["parts"][key], changed))
        keys = [*self._items, *saved["settings"]]
        if change := self._first_difference(saved["settings"], keys, "in the saved state"):
            warn(f"its script has changed: {change}. Training goes on with the script's value")

    def load_shared(self, theirs: dict[str, Any], took_same_steps: bool, warn: Callable[[str], None]) -> bool:
        """Load this trainer's saved parts, or a peer's. Return False if a peer's parts were ignored.

        `took_same_steps` says that both members took the last round's steps together, so their settings should agree.
        """
        keys = [key for key, item in self._items.items() if item.is_shared]
        saved = self._saved_settings
        if saved is not None and all(repr(saved.get(key)) == repr(each) for key, each in theirs["settings"].items()):
            self._load_parts(theirs, [key for key in keys if key in theirs["parts"]])
            return True
        return self._load_from_peer(theirs, keys, took_same_steps, warn)

    def _load_from_peer(
        self, theirs: dict[str, Any], keys: list[str], took_same_steps: bool, warn: Callable[[str], None]
    ) -> bool:
        """Load a peer's parts. Return False, and load nothing, if the peer's settings differ."""
        given = [key for key in keys if self._items[key].is_given]
        schedules = [
            key
            for key in keys
            if self._names.in_lockstep and key in theirs["settings"] and self._schedules_shared_tensors(key)
        ]
        if mismatch := self._first_difference(
            theirs["settings"], given + theirs["given"] + schedules, "at another member of its ring"
        ):
            if self._names.in_lockstep:
                raise InputError(
                    f"the members of a ring that syncs gradients take each step together, and {mismatch}. "
                    "Give all the same schedule, sized by the longest loader or by `steps=`, "
                    "and put what is one member's own in `local_state`"
                )
            warn(f"it keeps its own optimizer and schedule, which start afresh, since {mismatch}")
            return False
        found = [key for key in keys if key not in given]
        keys = given if self._first_difference(theirs["settings"], found, "") else keys
        before = {
            key: self._items[key].part.settings()
            for key in keys
            if took_same_steps and isinstance(self._items[key].part, OptimizerPart)
        }
        self._load_parts(theirs, keys)
        for key, settings in before.items():
            if mismatch := difference(key, settings, self._items[key].part.settings(), "at another member of its ring"):
                warn(f"after the same steps, {mismatch}, whose value it now takes")
        return True

    def _load_parts(self, theirs: dict[str, Any], keys: list[str]) -> None:
        """Load the parts in `keys`, but keep each setting that the script has changed.

        A scheduler whose settings have changed is replayed from its start up to the saved step.
        """
        changed = {key: changed_settings(self._settings[key], theirs["settings"][key]) for key in keys}
        schedulers = {
            key: part for key in keys if isinstance(part := self._items[key].part, SchedulerPart) and part.goes_by_steps
        }
        layers = {key: set(map(id, layers_of(self._items[key].holder))) for key in keys}
        restarted = {layer for key in schedulers if changed[key] for layer in layers[key]}
        advancing = [key for key in schedulers if layers[key] & restarted]
        for key in (each for each in keys if each not in advancing):
            rates = {
                name: v for name, v in self._settings[key].items() if name.endswith(".lr") and layers[key] & restarted
            }
            self._items[key].part.load_shared(with_settings(theirs["parts"][key], changed[key] | rates))
        for key in advancing:
            schedulers[key].advance_to(theirs["parts"][key])

    def _first_difference(self, theirs: AllSettings, keys: list[str], there: str) -> str | None:
        differences = (difference(key, self._settings.get(key), theirs.get(key), there) for key in keys)
        return next(filter(None, differences), None)

    def _schedules_shared_tensors(self, key: str) -> bool:
        item = self._items[key]
        stepped = (each for layer in layers_of(item.holder) if is_base(layer) for each in stepped_by(layer))
        return not is_base(item.holder) and any(self._names.name_of(each)[1] for each in stepped)

    def _item_for(self, holder: Any, is_given: bool) -> _Item:
        if is_base(holder):
            return _Item(holder, OptimizerPart(holder, self._names.name_of, self._names.tensors), is_given, True)
        if not is_wrapper(holder):
            return _Item(holder, ObjectPart(holder, True), is_given, True)
        if isinstance(holder, Stateful) and not hasattr(holder, "zero_grad"):
            return _Item(holder, SchedulerPart(holder), is_given, True)
        # Opacus's settings depend on each member's data, and a wrapper's state for local tensors must stay here.
        stepped = [each for layer in layers_of(holder) if not is_wrapper(layer) for each in stepped_by(layer)]
        is_shared = not privacy.is_private_optimizer(holder) and all(self._names.name_of(each)[1] for each in stepped)
        return _Item(holder, WrapperPart(holder, is_shared), is_given, is_shared)

    def _label_of(self, holder: Any) -> str:
        """Return a stable label for an object that was found by search, since the order of the search is arbitrary."""
        bases = [each for each in layers_of(holder) if is_base(each)]
        names = (self._names.name_of(tensor)[0] for base in bases for tensor in stepped_by(base))
        first = next(filter(None, names), None)
        return type(holder).__name__ + (f' for "{first}"' if first else "")
