"""Saves, restores and protects the tensors of a module that no global model overwrites.

These are the local tensors, the buffers that cannot be sent, the buffers that are not persistent, and any extra state
that is not a tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fedring._codec import is_storable
from fedring._errors import InputError
from fedring._torch.export import export_problem, is_float8
from fedring._torch.names import Slot, named_modules
from fedring._torch.shards import as_dtensor, local_of
from fedring._torch.tensors import Tensors
from fedring._torch.windows import windows


def _version_of(tensor: torch.Tensor) -> tuple[int, int]:
    return id(tensor), 0 if tensor.is_inference() else tensor._version


def _can_hold_nan(tensor: torch.Tensor) -> bool:
    return tensor.is_complex() or (tensor.is_floating_point() and not is_float8(tensor))


def _is_finite(tensor: torch.Tensor) -> bool:
    return all(window.isfinite().all() for (window,) in windows(tensor.detach()))


class UnsharedTensors:
    def __init__(self, root: torch.nn.Module, tensors: Tensors) -> None:
        self._root = root
        self._tensors = tensors
        self._first_versions = {
            name: _version_of(s.get()) for name, s in self._tensors.slots.items() if s.role == "not persistent"
        }

    def snapshot(self) -> dict[str, Any]:
        """Return the values by name. A non-persistent buffer is included once it changes."""
        tensors = self._tensors.latest
        own = {e.name: tensors[e.name] for e in self._tensors.entries if e.kind == "local"}
        own |= {name: tensors[name] for name in self._tensors.unsendable_buffers()}
        for name, slot in self._tensors.slots.items():
            has_changed = slot.role == "not persistent" and _version_of(slot.get()) != self._first_versions.get(name)
            if has_changed or (slot.role == "extra state" and not isinstance(slot.get(), torch.Tensor)):
                own[name] = slot.get()
        return {name: value for name, value in own.items() if is_storable(value)}

    def restore(self, saved: dict[str, Any]) -> None:
        tensors = self._tensors.live()
        device = next((each.device for each in tensors.values()), None)
        shared = {entry.name for entry in self._tensors.entries if entry.kind in ("parameter", "frozen")}
        for name, value in saved.items():
            slot = self._tensors.slots.get(name) or self._empty_slot(name)
            own = tensors.get(name) if slot is None else slot.get()
            if name in shared or (own is None and slot is None):
                continue
            if slot and slot.role == "extra state":
                slot.set(value)
            elif value is None or (own is not None and (as_dtensor(own) is None) != (as_dtensor(value) is None)):
                raise InputError(
                    f'local tensor "{name}" is sharded over other ranks than in this trainer\'s saved state; '
                    "start the ranks that the site had, or move the saved state away to start afresh"
                )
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
    def undoing_nans(self) -> Iterator[list[str]]:
        """Surround a round, and undo its changes to the local tensors if any of them is no longer finite.

        No global model overwrites a local tensor, so a NaN in one would last through all later rounds. The block gets a
        list, which afterwards holds the names of the restored tensors.
        """
        names = [entry.name for entry in self._tensors.entries if entry.kind == "local"]
        tensors = self._tensors.live() if names else {}
        floats = [n for n in names if not export_problem(tensors[n]) and _can_hold_nan(tensors[n])]
        before = {name: local_of(tensors[name]).detach().to("cpu", copy=True) for name in floats}
        restored: list[str] = []
        yield restored
        tensors = self._tensors.live() if names else {}
        if any(not _is_finite(tensors[name]) and _is_finite(old) for name, old in before.items()):
            for name, old in before.items():
                if local_of(tensors[name]).shape == old.shape:
                    local_of(tensors[name]).detach().copy_(old)
                    restored.append(name)

    def _empty_slot(self, name: str) -> Slot | None:
        """Return the slot of a buffer that is registered as None until the model has run."""
        for prefix, path, module in named_modules(self._root):
            if name.startswith(prefix) and (key := name.removeprefix(prefix)) in module._buffers:
                return Slot(module, key, "buffer", path + key)
        return None
