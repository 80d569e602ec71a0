"""What a PyTorch script has beside the global model, and whose is taken after a restart or in a ring.

Each part is saved with its *settings* from before the first round. Those tell whether two states come from the same
schedule, however far each has come.
"""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fedring._codec import is_storable
from fedring._errors import InputError
from fedring._torch import privacy
from fedring._torch.masters import Masters
from fedring._torch.optimizers import SCHEDULERS, Optimizers, is_wrapper, layers_of, stepped_by
from fedring._torch.parts import ObjectPart, OptimizerPart, Part, WrapperPart
from fedring._torch.pending import PendingGradients
from fedring._torch.tensors import Tensors

Settings = dict[str, dict[str, object]]
"""For each part, by its key."""


@dataclass(frozen=True)
class _Item:
    holder: Any
    part: Part
    is_given: bool
    is_shared: bool

    @property
    def is_schedule(self) -> bool:
        return isinstance(self.part, OptimizerPart) or isinstance(self.holder, SCHEDULERS)


def _difference(
    key: str, own: Mapping[str, object] | None, theirs: Mapping[str, object] | None, there: str
) -> str | None:
    if own is None or theirs is None:
        return f"{key} is only {there if own is None else 'here'}"
    for name in [*own, *theirs]:
        if repr(own.get(name)) != repr(theirs.get(name)):
            return f"{name} of {key} is {own.get(name)} here and {theirs.get(name)} {there}"
    return None


class TorchState:
    def __init__(self, module: torch.nn.Module, tensors: Tensors, optimizers: Optimizers, masters: Masters) -> None:
        self._module = module
        self._tensors = tensors
        self._optimizers = optimizers
        self._masters = masters
        self._items: dict[str, _Item] = {}
        self._settings: Settings = {}
        self._saved_settings: Settings | None = None  # In the state that this process has gone on from.
        self._names: dict[int, tuple[str, bool]] = {}
        self.pending = PendingGradients()
        self.in_step = False
        """Whether the ring's members step together. Those that train alone keep their own moments and gradients."""
        self.reductions = 0
        """In the last round."""
        self.has_unreduced = False
        """Whether the gradients hold batches that the ring has not reduced."""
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
            if privacy.is_private_optimizer(holder):
                for each in privacy.companions_of(holder):
                    self._items[f"{type(each).__name__} of {key}"] = _Item(each, ObjectPart(each, False), False, False)
        self._settings = {key: item.part.settings() for key, item in self._items.items()}

    def shared(self) -> dict[str, Any]:
        self._name_parameters()
        return {
            "settings": {key: self._settings[key] for key, item in self._items.items() if item.is_shared},
            "given": [key for key, item in self._items.items() if item.is_shared and item.is_given],
            "parts": {key: item.part.shared() for key, item in self._items.items() if item.is_shared},
            **(self._stepping() if self.in_step else {}),
            "gradients": self.pending.of(self._with_gradients(shared=True)) if not self.has_unreduced else {},
        }

    def own(self) -> dict[str, Any]:
        self._name_parameters()
        parameters = self._with_gradients(shared=False) | (
            self._with_gradients(shared=True) if self.has_unreduced else {}
        )
        return {
            "settings": self._settings,
            "parts": {key: item.part.own() for key, item in self._items.items()},
            "tensors": self._tensors.own(),
            "gradients": self.pending.of(parameters),
            "reductions": self.reductions,
            **({} if self.in_step else self._stepping()),
        }

    def load_own(self, saved: dict[str, Any]) -> None:
        self._saved_settings = saved["settings"]
        self._tensors.load_own(saved["tensors"])
        self.pending.load(self._with_gradients(shared=False) | self._with_gradients(shared=True), saved["gradients"])
        self._load_stepping(saved)
        for key, item in self._items.items():
            if key in saved["parts"]:
                item.part.load_own(self._with_new_settings(key, saved["parts"][key], saved["settings"][key]))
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
            self.has_unreduced = False
        self._load_stepping(theirs)

    def reset(self) -> None:
        for optimizer in self._optimizers.bases():
            optimizer.zero_grad(set_to_none=True)
            # Some optimisers make their state when they are constructed, so it is mended rather than removed.
            for moments in optimizer.state_dict()["state"].values():
                tensors = [each for each in moments.values() if isinstance(each, torch.Tensor)]
                if not all(each.to_dense().isfinite().all() for each in tensors):
                    for each in tensors:
                        each.zero_()

    def _take_from_mate(self, theirs: dict[str, Any], keys: list[str]) -> bool:
        given = [key for key in keys if self._items[key].is_given]
        if difference := self._first_difference(theirs["settings"], given + theirs["given"], "at a ring-mate"):
            if self.in_step:
                raise InputError(
                    f"the members of a ring that syncs gradients take each step together, and {difference}. "
                    "Give all the same schedule, sized by the longest loader or by `steps=`, "
                    "and put what is one member's own in `local_state`"
                )
            self.warn(f"it keeps its own optimizer and schedule, which start afresh, since {difference}")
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
            if difference := _difference(key, settings, self._items[key].part.settings(), "at a ring-mate"):
                self.warn(f"after the same steps, {difference}, whose value it now takes")
        return True

    def _load_parts(self, theirs: dict[str, Any], keys: list[str]) -> None:
        """A schedule that the script has changed is worked out anew, up to the step that the saved one had reached."""
        schedule = [key for key in keys if self._items[key].is_schedule]
        is_same = not self._first_difference(theirs["settings"], schedule, "")
        for key in keys:
            item, state = self._items[key], theirs["parts"][key]
            if isinstance(item.holder, LRScheduler) and not isinstance(item.holder, ReduceLROnPlateau) and not is_same:
                _advance(item.holder, state)
            else:
                item.part.load_shared(self._with_new_settings(key, state, theirs["settings"][key]), is_same)

    def _with_new_settings(self, key: str, state: Any, old_settings: dict[str, object]) -> Any:
        """A saved state without the values that the script now sets otherwise."""
        if not isinstance(state, dict) or isinstance(self._items[key].part, OptimizerPart):
            return state
        new = self._settings[key]
        return state | {name: new[name] for name in state if name in new and new[name] != old_settings.get(name)}

    def _first_difference(self, theirs: Settings, keys: list[str], there: str) -> str | None:
        differences = (_difference(key, self._settings.get(key), theirs.get(key), there) for key in keys)
        return next(filter(None, differences), None)

    def _stepping(self) -> dict[str, Any]:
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
        if isinstance(holder, Optimizer) and not is_wrapper(holder):
            return _Item(holder, OptimizerPart(holder, self._name_of), is_given, True)
        if not is_wrapper(holder) or not hasattr(holder, "zero_grad"):
            return _Item(holder, ObjectPart(holder, True), is_given, True)
        # Opacus's settings go by each member's own data, and what a wrapper has of local tensors stays here.
        stepped = [each for layer in layers_of(holder) if not is_wrapper(layer) for each in stepped_by(layer)]
        is_shared = not privacy.is_private_optimizer(holder) and all(self._name_of(each)[1] for each in stepped)
        return _Item(holder, WrapperPart(holder, is_shared), is_given, is_shared)

    def _label_of(self, holder: Any) -> str:
        """For what the script has not given, and so has put in no order."""
        bases = [each for each in layers_of(holder) if isinstance(each, Optimizer) and not is_wrapper(each)]
        names = (self._name_of(tensor)[0] for base in bases for tensor in stepped_by(base))
        first = next(filter(None, names), None)
        return type(holder).__name__ + (f' for "{first}"' if first else "")

    def _name_parameters(self) -> None:
        shared = self._tensors.parameters()
        self._names = {id(each): (name, False) for name, each in reversed(self._tensors.live().items())}
        for name, each in [*shared.items(), *self._masters.copies.items()]:
            self._names[id(each)] = (name, self.in_step)

    def _name_of(self, tensor: torch.Tensor) -> tuple[str | None, bool]:
        return self._names.get(id(tensor)) or (None, self.in_step and bool(self._masters.names_in(tensor)))

    def _with_gradients(self, shared: bool) -> dict[str, torch.Tensor]:
        """The parameters that the script's optimisers would apply a gradient to."""
        stepped = {id(each) for optimizer in self._optimizers.bases() for each in stepped_by(optimizer)}
        named = ((self._names[id(p)], p) for p in self._module.parameters() if id(p) in self._names)
        found: dict[str, torch.Tensor] = {
            name: p
            for (name, is_shared), p in named
            if is_shared == shared and (not stepped or id(p) in stepped or name in self._masters.copies)
        }
        in_module = {id(each) for each in self._module.parameters()}
        for key, item in self._items.items():
            for number, tensor in enumerate(stepped_by(item.holder) if isinstance(item.part, OptimizerPart) else []):
                if id(tensor) not in in_module and self._name_of(tensor)[1] == shared:
                    found[f"#{number} of {key}"] = tensor
        return found


def _advance(scheduler: LRScheduler, saved: dict[str, Any]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of a scheduler that steps before its optimiser has.
        for _ in range(saved.get("last_epoch", 0) - getattr(scheduler, "last_epoch", 0)):
            scheduler.step()
