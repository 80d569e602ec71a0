"""Finds a module's tensors and gives each a name.

A tensor's *name* is its key in the state_dict of the bare module, without wrappers such as DistributedDataParallel or
torch.compile. Its *path* is the same with the wrappers' prefixes.

The tensors are read from the module itself, because hooks and overrides may fill a state_dict with copies, other dtypes
or other names.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from fedring._torch.embedding import Embedding
from fedring._torch.export import export_problem
from fedring._torch.shards import as_dtensor, storage_of

EXTRA_STATE = "_extra_state"


@dataclass(frozen=True)
class Slot:
    """Where a module keeps a tensor."""

    module: nn.Module
    attribute: str
    role: Literal["parameter", "buffer", "not persistent", "extra state"]
    path: str
    """The tensor's name with the wrappers' prefixes, as in the module that `join` was given."""

    def get(self) -> Any:
        if self.role == "extra state":
            return self.module.get_extra_state()
        registered = self.module._parameters if self.role == "parameter" else self.module._buffers
        return registered[self.attribute]

    def set(self, value: Any) -> None:
        if self.role == "extra state":
            self.module.set_extra_state(value)
        else:
            setattr(self.module, self.attribute, value)


def overrides_method(module: nn.Module, method: str) -> bool:
    return getattr(type(module), method) is not getattr(nn.Module, method)


def _wrapped_attribute(module: nn.Module) -> str | None:
    """Return the attribute that holds the wrapped module, or None if `module` is not a wrapper."""
    in_opacus = any(kind.__module__.startswith("opacus.") for kind in type(module).__mro__)
    is_parallel = isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel))
    names = ["_orig_mod", "_checkpoint_wrapped_module"] + ["module", "_module"] * (in_opacus or is_parallel)
    return next((name for name in names if name in module._modules), None)


def bare(module: nn.Module) -> nn.Module:
    attribute = _wrapped_attribute(module)
    return module if attribute is None else bare(module.get_submodule(attribute))


def named_modules(module: nn.Module, name: str = "", path: str = "") -> Iterator[tuple[str, str, nn.Module]]:
    """Yield (prefix of names, prefix of paths, module) for `module` and each of its submodules."""
    yield name, path, module
    wrapped = _wrapped_attribute(module)
    for attribute, child in module._modules.items():
        if child is not None:
            yield from named_modules(
                child, name if attribute == wrapped else f"{name}{attribute}.", f"{path}{attribute}."
            )


def slots_of(root: nn.Module) -> dict[str, Slot]:
    """Return the slots of all tensors by name, in the order of a state_dict."""
    slots = {}
    for name, path, module in named_modules(root):
        if isinstance(module, Embedding):
            continue
        for key, tensor in module._parameters.items():
            if tensor is not None:
                slots[name + key] = Slot(module, key, "parameter", path + key)
        for key, buffer in module._buffers.items():
            if buffer is not None:
                is_persistent = key not in module._non_persistent_buffers_set
                slots[name + key] = Slot(module, key, "buffer" if is_persistent else "not persistent", path + key)
        if (
            overrides_method(module, "get_extra_state")
            and overrides_method(module, "set_extra_state")
            and not _wrapped_attribute(module)
        ):
            slots[name + EXTRA_STATE] = Slot(module, EXTRA_STATE, "extra state", path + EXTRA_STATE)
    return slots


def memory_key(tensor: torch.Tensor) -> object:
    """Return a key that is equal for tied tensors, which are the same view of the same memory."""
    if as_dtensor(tensor) is not None or export_problem(tensor) or tensor.numel() == 0:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class CustomNames:
    """What a module's custom state_dict adds: other names for its tensors, and tensors that it has not registered."""

    def __init__(self, root: nn.Module, slots: dict[str, Slot]) -> None:
        self._root = root
        self._prefixes = sorted(((path, name) for name, path, _ in named_modules(root)), reverse=True)
        self.renamed: dict[str, str] = {}
        self._unregistered: list[str] = []
        modules = [module for module in root.modules() if not _wrapped_attribute(module)]
        if not any(
            m._state_dict_hooks or overrides_method(m, "state_dict") or overrides_method(m, "_save_to_state_dict")
            for m in modules
        ):
            return
        saved, saved_again = self._saved(), self._saved()
        registered = {memory_key(s.get()): name for name, s in slots.items() if s.role in ("parameter", "buffer")}
        # A custom name is usable only if the module also has custom code to load it.
        loads_them = any(
            m._load_state_dict_pre_hooks
            or overrides_method(m, "load_state_dict")
            or overrides_method(m, "_load_from_state_dict")
            for m in modules
        )
        for name, tensor in saved.items():
            own_name = registered.get(memory_key(tensor))
            if name in slots or export_problem(tensor):
                continue
            if own_name is not None and own_name not in saved and loads_them:
                self.renamed[own_name] = name
            elif (
                own_name is None and memory_key(tensor) == memory_key(saved_again[name]) and not _is_view(tensor, slots)
            ):
                self._unregistered.append(name)  # The tensor is not a copy, so writing to it changes the module.

    def unregistered(self) -> dict[str, torch.Tensor]:
        saved = self._saved() if self._unregistered else {}
        return {name: saved[name] for name in self._unregistered}

    def _saved(self) -> dict[str, torch.Tensor]:
        saved = self._root.state_dict().items()
        return {self._bare_name(key): value for key, value in saved if isinstance(value, torch.Tensor)}

    def _bare_name(self, key: str) -> str:
        return next(name + key.removeprefix(path) for path, name in self._prefixes if key.startswith(path))


def _is_view(tensor: torch.Tensor, slots: dict[str, Slot]) -> bool:
    registered = (slot.get() for slot in slots.values() if slot.role != "extra state")
    return any(not export_problem(each) and storage_of(each) == storage_of(tensor) for each in registered)
