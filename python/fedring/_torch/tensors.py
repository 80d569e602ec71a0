"""A module's tensors: the kind of each, which are sent to the job, and how the global model is written to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fedring._codec import is_storable
from fedring._errors import InputError
from fedring._model import Entry, Kind
from fedring._torch.export import export, is_float8, stored_as, unfitness
from fedring._torch.names import CustomNames, Slot, named_modules, overrides, place_of, slots_of
from fedring._torch.shapes import StandIns


def _is_opaque(extra_state: object) -> bool:
    """Whether extra state must stay at its site: it is not a tensor, or it is bytes that may hold a pickle."""
    return not isinstance(extra_state, torch.Tensor) or (extra_state.dtype == torch.uint8 and extra_state.dim() == 1)


def _merged_into(layer: nn.Module) -> list[torch.Tensor]:
    """Return the frozen weights into which the layer may merge an adapter, as LoRA layers do by overriding `train`."""
    if not overrides(layer, "train") or not any(each.requires_grad for each in layer.parameters()):
        return []
    return [each for part in (layer, *layer.children()) for each in part.parameters(False) if not each.requires_grad]


@contextmanager
def keeping_modes(root: nn.Module) -> Iterator[None]:
    """Restore each submodule's train or eval mode at the end of the block."""
    modes = [(module, module.training) for module in root.modules()]
    try:
        yield
    finally:
        for module, training in modes:  # Parents come first, since `train` also sets the children's modes.
            if module.training != training or overrides(module, "train"):
                module.train(training)


class Tensors:
    """The tensors of one module. They are looked up afresh in each round, since a forward pass may replace a buffer."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._custom = CustomNames(root, slots_of(root))
        self._slots = self._find_slots()
        self._stand_ins = StandIns(root, self._slots)
        self._merging = [layer for layer in root.modules() if _merged_into(layer)]
        self._modes: list[tuple[nn.Module, bool]] = []  # The modes that `prepare_to_send` has changed.
        self._extra_states: dict[str, torch.Tensor] = {}  # The extra states into which `_core` writes the global model.
        self._first_caches = {
            name: _version_of(s.get()) for name, s in self._slots.items() if s.role == "not persistent"
        }
        self.latest = self.live()
        """The tensors as the last round left them. Saving and loading happen between rounds, and use this cache."""
        self._names = set(self.latest)
        self._exported: list[tuple[int, torch.Tensor, int]] = []  # (index in the model, parameter, its address)
        self.entries: list[Entry] = []

    @property
    def paths(self) -> dict[str, str]:
        """Maps each tensor's name, and its path through wrappers, to its name."""
        names = {name: name for name in self.live()}
        return names | {slot.path: name for name, slot in self._slots.items() if name in names}

    @property
    def needs_whole_model(self) -> bool:
        """Whether a round must wait for the whole global model before it begins."""
        has_extra_state = any(slot.role == "extra state" for slot in self._slots.values())
        return has_extra_state or bool(self._stand_ins) or bool(self._merging)

    def declare(self, kinds: Mapping[str, Kind]) -> None:
        """Fill `entries`, with one entry for each set of tied tensors. `kinds` has the script's overrides."""
        tensors = self.live()
        merged_into = {id(each) for layer in self._merging for each in _merged_into(layer)}
        tied: dict[object, list[str]] = {}
        for name, tensor in tensors.items():
            tied.setdefault(place_of(tensor), []).append(name)
        for name, *aliases in tied.values():
            tensor, chosen = tensors[name], {kinds.get(each) for each in (name, *aliases)}
            kind: Kind = "parameter" if tensor.requires_grad else "frozen"
            if "local" in chosen:
                kind = "local"
            elif "buffer" in chosen or name not in self._slots or self._slots[name].role != "parameter":
                kind = "buffer"
            if kind == "parameter" and is_float8(tensor):
                raise InputError(f'tensor "{name}" is float8 and requires a gradient; freeze it, or train a wider copy')
            self.entries.append(Entry(name, aliases, kind, stored_as(tensor), id(tensor) in merged_into))

    def live(self) -> dict[str, torch.Tensor]:
        """Look up all of the model's tensors by name, including the local ones."""
        self._slots = self._find_slots()
        values = {name: (slot, slot.get()) for name, slot in self._slots.items() if slot.role != "not persistent"}
        tensors = {name: v for name, (slot, v) in values.items() if slot.role != "extra state" or not _is_opaque(v)}
        return tensors | self._custom.unregistered()

    def parameters(self) -> dict[str, torch.Tensor]:
        """Return the shared parameters: those that are trained and are not local."""
        return {entry.name: self._slots[entry.name].get() for entry in self.entries if entry.kind == "parameter"}

    def staying(self) -> list[str]:
        """Return the names of the buffers that cannot be sent, because they got their shape after `join`."""
        late = [name for name, slot in self._slots.items() if slot.role == "buffer" and name not in self._names]
        return late + list(self._stand_ins.reshaped)

    def prepare_to_send(self) -> None:
        """Put merging layers into train mode, so that each unmerges its adapter before a new adapter overwrites it."""
        for layer in self._merging:
            if not layer.training:
                self._modes += [(module, module.training) for module in layer.modules()]
                layer.train()
        self._for_travel()

    def values(self) -> list[object]:
        tensors = self._for_travel()
        extra = [e.name for e in self.entries if e.kind != "local" and self._has_role(e.name, "extra state")]
        self._extra_states = {name: tensors[name] for name in extra if name not in self._stand_ins.reshaped}
        values = [None if e.kind == "local" else export(e.name, tensors[e.name]) for e in self.entries]
        trained = ((i, tensors[e.name]) for i, e in enumerate(self.entries) if e.kind == "parameter")
        self._exported = [(i, each, each.data_ptr()) for i, each in trained]
        return values

    def moved(self) -> dict[int, object]:
        """Export again, by index, the parameters whose `.data` the script has replaced since the last export."""
        moved = {i: export(self.entries[i].name, p) for i, p, address in self._exported if p.data_ptr() != address}
        if moved:
            self._exported = [(i, each, each.data_ptr()) for i, each, _ in self._exported]
        return moved

    def receive(self) -> None:
        """Pass the global model on from the placeholders and the copies of extra state to the module itself."""
        self._stand_ins.receive()
        extra_states, self._extra_states = self._extra_states, {}
        for name, tensor in extra_states.items():
            self._slots[name].set(tensor)

    def restore_modes(self) -> None:
        modes, self._modes = self._modes, []
        for module, training in modes:
            module.train(training)

    def own(self) -> dict[str, Any]:
        """Return the values that no global model overwrites. A non-persistent buffer is included once it changes."""
        tensors = self.latest
        own = {e.name: tensors[e.name] for e in self.entries if e.kind == "local"}
        own |= {name: tensors[name] for name in self.staying()}
        for name, slot in self._slots.items():
            has_changed = slot.role == "not persistent" and _version_of(slot.get()) != self._first_caches.get(name)
            if has_changed or (slot.role == "extra state" and not isinstance(slot.get(), torch.Tensor)):
                own[name] = slot.get()
        return {name: value for name, value in own.items() if is_storable(value)}

    def load_own(self, saved: dict[str, Any]) -> None:
        tensors = self.live()
        device = next((each.device for each in tensors.values()), None)
        shared = {entry.name for entry in self.entries if entry.kind in ("parameter", "frozen")}
        for name, value in saved.items():
            slot = self._slots.get(name) or self._empty_slot(name)
            own = tensors.get(name) if slot is None else slot.get()
            if name in shared or (own is None and slot is None):
                continue
            if slot and slot.role == "extra state":
                slot.set(value)
            elif own is not None and own.shape == value.shape:
                own.detach().copy_(value)
            elif slot and slot.role != "parameter":
                slot.set(value.to(device if own is None else own.device))
            else:
                raise InputError(
                    f'local tensor "{name}" has the shape {list(value.shape)} in this trainer\'s saved state, and '
                    f"{list(own.shape if own is not None else ())} in the model; "
                    "move the saved state away to start afresh"
                )

    @contextmanager
    def guarding_local_tensors(self) -> Iterator[list[str]]:
        """Surround a round, and undo its changes to the local tensors if any of them is no longer finite.

        No global model overwrites a local tensor, so a NaN in one would last through all later rounds. The block gets a
        list, which afterwards holds the names of the restored tensors.
        """
        names = [entry.name for entry in self.entries if entry.kind == "local"]
        tensors = self.live() if names else {}
        floats = [n for n in names if not unfitness(tensors[n]) and _can_hold_nan(tensors[n])]
        before = {name: tensors[name].detach().clone() for name in floats}
        put_back: list[str] = []
        yield put_back
        tensors = self.live() if names else {}
        if any(not tensors[name].isfinite().all() and old.isfinite().all() for name, old in before.items()):
            for name, old in before.items():
                if tensors[name].shape == old.shape:
                    tensors[name].detach().copy_(old)
                    put_back.append(name)

    def _find_slots(self) -> dict[str, Slot]:
        return {self._custom.renamed.get(name, name): slot for name, slot in slots_of(self._root).items()}

    def _has_role(self, name: str, role: str) -> bool:
        return name in self._slots and self._slots[name].role == role

    def _empty_slot(self, name: str) -> Slot | None:
        """Return the slot of a buffer that is registered as None until the model has run."""
        for prefix, path, module in named_modules(self._root):
            if name.startswith(prefix) and (key := name.removeprefix(prefix)) in module._buffers:
                return Slot(module, key, "buffer", path + key)
        return None

    def _for_travel(self) -> dict[str, torch.Tensor]:
        self.latest = self.live()
        tensors = dict(self.latest)
        if changed := (tensors.keys() - self.staying()) ^ (self._names - self._stand_ins.reshaped.keys()):
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
        for entry in self.entries:
            if entry.kind == "frozen" and tensors[entry.name].requires_grad:
                raise InputError(
                    f'tensor "{entry.name}" was frozen at join, so it does not travel and cannot be trained; '
                    "to train it from a later round on, freeze it after join"
                )
        buffers = [e.name for e in self.entries if e.kind == "buffer" and not self._has_role(e.name, "parameter")]
        self._stand_ins.put_into(tensors, [name for name in buffers if not unfitness(tensors[name])])
        return tensors


def _version_of(tensor: torch.Tensor) -> tuple[int, int]:
    return id(tensor), 0 if tensor.is_inference() else tensor._version


def _can_hold_nan(tensor: torch.Tensor) -> bool:
    return tensor.is_complex() or (tensor.is_floating_point() and not is_float8(tensor))
