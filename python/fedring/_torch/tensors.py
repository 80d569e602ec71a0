"""A module's tensors: the kind of each, which are sent to the job, and how the global model is written to them."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn

from fedring._errors import InputError
from fedring._model import Entry, Kind, KindOverrides, TensorShard
from fedring._torch.export import export, export_problem, is_float8, stored_as
from fedring._torch.modes import MergingLayers
from fedring._torch.names import CustomNames, Slot, memory_key, slots_of
from fedring._torch.placeholders import Placeholders
from fedring._torch.pretrained import Pretrained
from fedring._torch.shards import first_row_of, require_addressable, reshard


def _is_opaque(extra_state: object) -> bool:
    """Whether extra state must stay at its site: it is not a tensor, or it is bytes that may hold a pickle."""
    return not isinstance(extra_state, torch.Tensor) or (extra_state.dtype == torch.uint8 and extra_state.dim() == 1)


class Tensors:
    """The tensors of one module. They are looked up afresh in each round, since a forward pass may replace a buffer."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        reshard(root)
        self._custom = CustomNames(root, slots_of(root))
        self.slots = self._find_slots()
        """Where the module kept each tensor at the last call of `live`."""
        self._placeholders = Placeholders(root, self.slots)
        self._merging = MergingLayers(root)
        self._extra_states: dict[str, torch.Tensor] = {}  # The extra states into which `_core` writes the global model.
        self.latest = self.live()
        """The tensors as the last round left them. Saving and loading happen between rounds, and use this cache."""
        self._names = set(self.latest)
        self._exported: list[tuple[int, torch.Tensor, int]] = []  # (index in the model, parameter, its address)
        self.entries: list[Entry] = []
        self.config: dict[str, str] = {}

    @property
    def paths(self) -> dict[str, str]:
        """Maps each tensor's name, and its path through wrappers, to its name."""
        names = {name: name for name in self.live()}
        return names | {slot.path: name for name, slot in self.slots.items() if name in names}

    @property
    def needs_whole_model(self) -> bool:
        """Whether a round must wait for the whole global model before it begins."""
        has_extra_state = any(slot.role == "extra state" for slot in self.slots.values())
        return has_extra_state or bool(self._placeholders) or bool(self._merging)

    def declare(self, kinds: Mapping[str, Kind], overrides: KindOverrides) -> None:
        """Fill `entries`, with one entry for each set of tied tensors. `kinds` has the script's overrides."""
        tensors = self.live()
        require_addressable(self._root, {name: each for name, each in tensors.items() if kinds.get(name) != "local"})
        pretrained = Pretrained.of(self._root, tensors, "local" in kinds.values())
        self.config = pretrained.config
        merged_into = set(map(id, self._merging.frozen_weights()))
        tied: dict[object, list[str]] = {}
        for name, tensor in tensors.items():
            tied.setdefault(memory_key(tensor), []).append(name)
        for name, *aliases in tied.values():
            tensor, chosen = tensors[name], {kinds.get(each) for each in (name, *aliases)}
            kind: Kind = "parameter" if tensor.requires_grad else "frozen"
            if "local" in chosen:
                kind = "local"
            elif "buffer" in chosen or self.is_buffer(name):
                kind = "buffer"
            if overrides.is_uncovered(kind, tensor):
                kind = "local"
            if kind == "parameter" and is_float8(tensor):
                raise InputError(f'tensor "{name}" is float8 and requires a gradient; freeze it, or train a wider copy')
            first_row = None if kind == "local" else first_row_of(tensor)
            shard = None if first_row is None else TensorShard(first_row, len(tensor))
            is_merged_into = id(tensor) in merged_into
            adapter_name = pretrained.adapter_names.get(name)
            self.entries.append(Entry(name, aliases, kind, stored_as(tensor), is_merged_into, shard, adapter_name))

    def is_buffer(self, name: str) -> bool:
        return name not in self.slots or self.slots[name].role != "parameter"

    def live(self) -> dict[str, torch.Tensor]:
        """Look up all of the model's tensors by name, including the local ones."""
        reshard(self._root)
        self.slots = self._find_slots()
        values = {name: (slot, slot.get()) for name, slot in self.slots.items() if slot.role != "not persistent"}
        tensors = {name: v for name, (slot, v) in values.items() if slot.role != "extra state" or not _is_opaque(v)}
        return tensors | self._custom.unregistered()

    def parameters(self) -> dict[str, torch.Tensor]:
        """Return the shared parameters: those that are trained and are not local."""
        return {entry.name: self.slots[entry.name].get() for entry in self.entries if entry.kind == "parameter"}

    def unsendable_buffers(self) -> list[str]:
        """Return the names of the buffers that cannot be sent, because they got their shape after `join`."""
        late = [name for name, slot in self.slots.items() if slot.role == "buffer" and name not in self._names]
        return late + list(self._placeholders.reshaped)

    def require_tied_gradients(self) -> None:
        """Raise InputError if two parameters share their memory but would each get a gradient of their own."""
        tensors = self.live()
        for entry in self.entries:
            for alias in entry.aliases:
                if entry.kind == "parameter" and tensors[alias] is not tensors[entry.name]:
                    raise InputError(
                        f'tensors "{entry.name}" and "{alias}" share their memory and not their gradient; '
                        "tie them by assigning the one parameter to both"
                    )

    def prepare_to_send(self) -> None:
        """Unmerge the adapters, and raise InputError if the set of tensors has changed since `join`."""
        self._merging.unmerge()
        self._tensors_to_send()

    def values(self) -> list[object]:
        """Export the tensors for `_core`, in the order of `entries`. A local tensor has None."""
        tensors = self._tensors_to_send()
        extra = [e.name for e in self.entries if e.kind != "local" and self._has_role(e.name, "extra state")]
        self._extra_states = {name: tensors[name] for name in extra if name not in self._placeholders.reshaped}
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
        self._placeholders.receive()
        extra_states, self._extra_states = self._extra_states, {}
        for name, tensor in extra_states.items():
            self.slots[name].set(tensor)

    def restore_modes(self) -> None:
        self._merging.restore_modes()

    def _find_slots(self) -> dict[str, Slot]:
        return {self._custom.renamed.get(name, name): slot for name, slot in slots_of(self._root).items()}

    def _has_role(self, name: str, role: str) -> bool:
        return name in self.slots and self.slots[name].role == role

    def _tensors_to_send(self) -> dict[str, torch.Tensor]:
        self.latest = self.live()
        tensors = dict(self.latest)
        if changed := (tensors.keys() - self.unsendable_buffers()) ^ (self._names - self._placeholders.reshaped.keys()):
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
        for entry in self.entries:
            if entry.kind == "frozen" and tensors[entry.name].requires_grad:
                raise InputError(
                    f'tensor "{entry.name}" was frozen at join, so it does not travel and cannot be trained; '
                    "to train it from a later round on, freeze it after join"
                )
        buffers = [e.name for e in self.entries if e.kind == "buffer" and not self._has_role(e.name, "parameter")]
        self._placeholders.put_into(tensors, [name for name in buffers if not export_problem(tensors[name])])
        return tensors
