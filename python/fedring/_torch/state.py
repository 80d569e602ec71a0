"""Saves and loads what a PyTorch script has besides the global model: optimizers, schedulers and pending gradients.

The members of a ring that syncs gradients are in *lockstep*: they take the same steps, so they share their moments,
masters and reduced gradients. Members that train alone keep those as their own, and share the rest, such as schedules.

Each object's settings from before the first round are saved too. After a restart, a setting that the script has changed
overrides the saved one. State from a ring-mate with other settings is an error in lockstep, and is ignored with a
warning otherwise.
"""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fedring._codec import is_storable
from fedring._errors import InputError
from fedring._snapshots import Stateful
from fedring._steps import Weighting
from fedring._torch import privacy
from fedring._torch.masters import Masters
from fedring._torch.optimizers import Optimizers, is_base, is_wrapper, layers_of, stepped_by
from fedring._torch.parts import ObjectPart, OptimizerPart, Part, SchedulerPart, WrapperPart
from fedring._torch.pending import PendingGradients
from fedring._torch.settings import Settings, changes, difference, with_settings
from fedring._torch.tensors import Tensors

AllSettings = dict[str, Settings]
"""The settings of each part, by the part's key."""


@dataclass(frozen=True)
class _Item:
    holder: Any
    part: Part
    is_given: bool
    is_shared: bool


class TorchState:
    """Implements `ModelState` for a module."""

    def __init__(self, module: torch.nn.Module, tensors: Tensors, optimizers: Optimizers, masters: Masters) -> None:
        self._module = module
        self._tensors = tensors
        self._optimizers = optimizers
        self._masters = masters
        self._items: dict[str, _Item] = {}
        self._settings: AllSettings = {}
        self._saved_settings: AllSettings | None = None  # The settings in the saved state that this process loaded.
        self._names: dict[int, tuple[str, bool]] = {}
        self._first_trainable: set[str] = set()
        self.pending = PendingGradients()
        self.in_step = False
        """Whether the ring's members take each step together."""
        self.reductions = 0
        """The number of reductions in the last round, or 0 if the members are not in lockstep."""
        self.unreduced: Weighting | None = Weighting(0, 0)
        """The batches in this member's own gradients, or None if the gradients are the ring's mean.

        The initial value is not None, because a dry run before the loop may have left gradients.
        """
        self.warn: Callable[[str], None] = warnings.warn

    def start(self) -> None:
        self._name_parameters()
        found = sorted(self._optimizers.found, key=self._label_of)
        numbers: collections.Counter[str] = collections.Counter()
        for holder in self._optimizers.given + found:
            is_given = not any(holder is each for each in found)
            label = type(holder).__name__ if is_given else self._label_of(holder)
            numbers[label] += 1
            key = label if numbers[label] == 1 else f"{label} {numbers[label]}"
            item = self._item_for(holder, is_given)
            if is_given or is_storable([item.part.shared(), item.part.own()]):
                self._items[key] = item
            else:
                warnings.warn(f"the state of {key} needs pickle, so a restart would reset it", stacklevel=4)
            if privacy.is_private_optimizer(holder):
                for each in privacy.companions_of(holder):
                    self._items[f"{type(each).__name__} of {key}"] = _Item(each, ObjectPart(each, False), False, False)
        held = {id(item.holder) for item in self._items.values()}
        for number, each in enumerate(each for each in self._optimizers.accountants if id(each) not in held):
            self._items[f"{type(each).__name__} {number + 1}"] = _Item(each, ObjectPart(each, False), False, False)
        self._first_trainable = self._trainable()
        self._settings = {key: item.part.settings() for key, item in self._items.items()}

    def shared(self) -> dict[str, Any]:
        self._name_parameters()
        return {
            "settings": {key: self._settings[key] for key, item in self._items.items() if item.is_shared},
            "given": [key for key, item in self._items.items() if item.is_shared and item.is_given],
            "parts": {key: item.part.shared() for key, item in self._items.items() if item.is_shared},
            **(self._stepping() if self.in_step else {}),
            "gradients": self.pending.of(self._with_gradients(shared=True)) if self._has_rings_gradients() else {},
        }

    def own(self) -> dict[str, Any]:
        self._name_parameters()
        parameters = self._with_gradients(shared=False)
        if self.in_step and not self._has_rings_gradients():
            parameters |= self._with_gradients(shared=True)
        trainable = self._trainable()
        return {
            "settings": self._settings,
            "parts": {key: item.part.own() for key, item in self._items.items()},
            "tensors": self._tensors.own(),
            "gradients": self.pending.of(parameters),
            "unreduced": self.unreduced and [self.unreduced.samples, self.unreduced.weight],
            "requires_grad": {name: name in trainable for name in sorted(trainable ^ self._first_trainable)},
            "reductions": self.reductions,
            **({} if self.in_step else self._stepping()),
        }

    def load_own(self, saved: dict[str, Any]) -> None:
        self._saved_settings = saved["settings"]
        self._tensors.load_own(saved["tensors"])
        for name, parameter in self._module.named_parameters():
            parameter.requires_grad_(saved["requires_grad"].get(name, name in self._first_trainable))
        self._load_stepping(saved)
        for key, item in self._items.items():
            if key in saved["parts"]:
                changed = changes(self._settings[key], saved["settings"][key])
                item.part.load_own(with_settings(saved["parts"][key], changed))
        self.pending.load(self._with_gradients(shared=False) | self._with_gradients(shared=True), saved["gradients"])
        self.unreduced = saved["unreduced"] and Weighting(*saved["unreduced"])
        if change := self._first_difference(
            saved["settings"], [*self._items, *saved["settings"]], "in the saved state"
        ):
            self.warn(f"its script has changed: {change}. Training goes on with the script's value")

    def load_shared(self, theirs: dict[str, Any]) -> None:
        keys = [key for key, item in self._items.items() if item.is_shared]
        saved = self._saved_settings
        if saved is not None and all(repr(saved.get(key)) == repr(each) for key, each in theirs["settings"].items()):
            self._load_parts(theirs, [key for key in keys if key in theirs["parts"]])
        elif not self._take_from_mate(theirs, keys):
            return
        if self.in_step and (theirs["gradients"] or theirs["reductions"] != self.reductions):
            self.pending.load(self._with_gradients(shared=True), theirs["gradients"])
            self.unreduced = None
        self._load_stepping(theirs)

    def reset(self) -> None:
        for optimizer in self._optimizers.bases():
            optimizer.zero_grad(set_to_none=True)
            # Some optimizers create their state in their constructor, so the state is zeroed and not removed.
            for moments in optimizer.state_dict()["state"].values():
                tensors = [each for each in moments.values() if isinstance(each, torch.Tensor)]
                if not all(each.to_dense().isfinite().all() for each in tensors):
                    for each in tensors:
                        each.zero_()

    def _take_from_mate(self, theirs: dict[str, Any], keys: list[str]) -> bool:
        """Load a ring-mate's parts. Return False, and load nothing, if the ring-mate's settings differ."""
        given = [key for key in keys if self._items[key].is_given]
        schedules = [key for key in keys if self.in_step and key in theirs["settings"] and self._is_rings_schedule(key)]
        if mismatch := self._first_difference(
            theirs["settings"], given + theirs["given"] + schedules, "at a ring-mate"
        ):
            if self.in_step:
                raise InputError(
                    f"the members of a ring that syncs gradients take each step together, and {mismatch}. "
                    "Give all the same schedule, sized by the longest loader or by `steps=`, "
                    "and put what is one member's own in `local_state`"
                )
            self.warn(f"it keeps its own optimizer and schedule, which start afresh, since {mismatch}")
            return False
        found = [key for key in keys if key not in given]
        keys = given if self._first_difference(theirs["settings"], found, "") else keys
        is_level = self.in_step and 0 < self.reductions == theirs["reductions"]
        before = {
            key: self._items[key].part.settings()
            for key in keys
            if is_level and isinstance(self._items[key].part, OptimizerPart)
        }
        self._load_parts(theirs, keys)
        for key, settings in before.items():
            if mismatch := difference(key, settings, self._items[key].part.settings(), "at a ring-mate"):
                self.warn(f"after the same steps, {mismatch}, whose value it now takes")
        return True

    def _load_parts(self, theirs: dict[str, Any], keys: list[str]) -> None:
        """Load the parts in `keys`, but keep each setting that the script has changed.

        A scheduler whose settings have changed is replayed from its start up to the saved step.
        """
        changed = {key: changes(self._settings[key], theirs["settings"][key]) for key in keys}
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

    def _is_rings_schedule(self, key: str) -> bool:
        item = self._items[key]
        stepped = (each for layer in layers_of(item.holder) if is_base(layer) for each in stepped_by(layer))
        return not is_base(item.holder) and any(self._name_of(each)[1] for each in stepped)

    def _has_rings_gradients(self) -> bool:
        """Whether the gradients are the ring's mean, which all members have and a member that is behind may copy."""
        return self.in_step and self.unreduced is None and not privacy.is_private(self._module)

    def _trainable(self) -> set[str]:
        return {name for name, each in self._module.named_parameters() if each.requires_grad}

    def _stepping(self) -> dict[str, Any]:
        """Return the state that is shared in lockstep, and is each member's own otherwise."""
        return {
            "reductions": self.reductions,
            "masters": self._masters.copies,
            "master_keys": sorted(self._masters.state_keys),
        }

    def _load_stepping(self, state: dict[str, Any]) -> None:
        self.reductions = state.get("reductions", self.reductions)
        self._masters.state_keys.update(state.get("master_keys", ()))
        for name, values in state.get("masters", {}).items():
            if name in self._masters.copies:
                self._masters.copies[name].detach().copy_(values)

    def _item_for(self, holder: Any, is_given: bool) -> _Item:
        if is_base(holder):
            return _Item(holder, OptimizerPart(holder, self._name_of, self._by_name), is_given, True)
        if not is_wrapper(holder):
            return _Item(holder, ObjectPart(holder, True), is_given, True)
        if isinstance(holder, Stateful) and not hasattr(holder, "zero_grad"):
            return _Item(holder, SchedulerPart(holder), is_given, True)
        # Opacus's settings depend on each member's data, and a wrapper's state for local tensors must stay here.
        stepped = [each for layer in layers_of(holder) if not is_wrapper(layer) for each in stepped_by(layer)]
        is_shared = not privacy.is_private_optimizer(holder) and all(self._name_of(each)[1] for each in stepped)
        return _Item(holder, WrapperPart(holder, is_shared), is_given, is_shared)

    def _label_of(self, holder: Any) -> str:
        """Return a stable label for an object that was found by search, since the order of the search is arbitrary."""
        bases = [each for each in layers_of(holder) if is_base(each)]
        names = (self._name_of(tensor)[0] for base in bases for tensor in stepped_by(base))
        first = next(filter(None, names), None)
        return type(holder).__name__ + (f' for "{first}"' if first else "")

    def _name_parameters(self) -> None:
        shared = self._tensors.parameters()
        self._names = {id(each): (name, False) for name, each in reversed(self._tensors.latest.items())}
        for name, each in [*shared.items(), *self._masters.copies.items()]:
            self._names[id(each)] = (name, self.in_step)

    def _by_name(self) -> dict[str, torch.Tensor]:
        return self._tensors.latest | self._masters.copies

    def _name_of(self, tensor: torch.Tensor) -> tuple[str | None, bool]:
        return self._names.get(id(tensor)) or (None, self.in_step and bool(self._masters.names_in(tensor)))

    def _with_gradients(self, shared: bool) -> dict[str, torch.Tensor]:
        """Return the shared, or else the unshared, tensors to which the script's optimizers would apply a gradient."""
        stepped = {id(each) for optimizer in self._optimizers.bases() for each in stepped_by(optimizer)}
        parameters = list(self._module.parameters())
        named = ((self._names[id(p)], p) for p in parameters if id(p) in self._names)
        found: dict[str, torch.Tensor] = {
            name: p
            for (name, is_shared), p in named
            if is_shared == shared and (not stepped or id(p) in stepped or name in self._masters.copies)
        }
        in_module = set(map(id, parameters))
        for key, item in self._items.items():
            for number, tensor in enumerate(stepped_by(item.holder) if isinstance(item.part, OptimizerPart) else []):
                if id(tensor) not in in_module and self._name_of(tensor)[1] == shared:
                    found[f"#{number} of {key}"] = tensor
        return found
