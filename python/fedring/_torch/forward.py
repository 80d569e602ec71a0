"""Lets a forward pass start before the round's weights are here, and makes it wait for each tensor as it comes to it.

A layer waits for its own tensors when it is called. Scripts also use tensors from outside their layers, so until one
has come it has a class that makes every operation on it wait too. Wherever that might miss a use, or change what
PyTorch does, the script waits for everything instead.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._pytree import tree_leaves

from fedring._torch.export import stream_of

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle

    from fedring._core import Trainer

# What tells nothing of a tensor's numbers.
_PROPERTIES = ("grad", "grad_fn", "requires_grad", "is_leaf", "shape", "ndim", "dtype", "device", "layout", "is_cuda")
_BLIND = {
    *(getattr(getattr(torch.Tensor, name), access) for name in _PROPERTIES for access in ("__get__", "__set__")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.is_floating_point),
}

_watches: list[_Watch] = []


class _Awaited:
    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function not in _BLIND:
            _use(tree_leaves((args, kwargs)))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


_AWAITED = {usual: type(usual.__name__, (_Awaited, usual), {}) for usual in (torch.Tensor, torch.nn.Parameter)}


def _restore(tensor: object) -> None:
    if isinstance(tensor, _Awaited):
        tensor.__class__ = type(tensor).__bases__[1]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _use(arguments: list[object]) -> None:
    for watch in tuple(_watches):
        watch.use([id(each) for each in arguments])
    for each in arguments:
        _restore(each)  # A deep copy has its original's class.


def _end_all() -> None:
    for watch in tuple(_watches):
        watch.end()


os.register_at_fork(before=_end_all)  # Nothing would arrive in the child.


def is_compiled(module: torch.nn.Module) -> bool:
    scripted = getattr(torch.jit, "ScriptModule", ())
    return isinstance(module, scripted) or hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


def _has_views(tensor: torch.Tensor) -> bool:
    """Its storage is held by itself, by the compiled part, and by the object that is asked."""
    return bool(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) > 3)


class _Watch:
    """One round's. Any thread may use a tensor."""

    def __init__(self, trainer: Trainer, device: torch.device) -> None:
        self._trainer = trainer
        self._device = device
        self._lock = threading.RLock()
        self._pending: dict[int, tuple[int, torch.Tensor]] = {}  # By id, each with its place in the model.
        self._layers: dict[int, list[int]] = {}  # A functional call puts other tensors into them.
        self._hook: RemovableHandle | None = None
        self.seen: set[int] = set()

    def begin(self, module: torch.nn.Module, tensors: dict[int, torch.Tensor]) -> None:
        self._pending = {id(tensor): (index, tensor) for index, tensor in tensors.items()}
        for layer in module.modules():
            self._layers[id(layer)] = [id(each) for each in (*layer._parameters.values(), *layer._buffers.values())]
        for tensor in tensors.values():
            tensor.__class__ = _AWAITED[type(tensor)]
        self._hook = register_module_forward_pre_hook(self._enter)
        _watches.append(self)

    def use(self, identities: list[int]) -> None:
        with self._lock:
            for identity in identities:
                if identity in self._pending and torch._C._current_graph_task_id() < 0:
                    self.seen.add(self._pending[identity][0])
                self._fetch(identity)

    def end(self) -> None:
        with self._lock:
            if self._hook is None:
                return
            try:
                for identity in list(self._pending):
                    self._fetch(identity)
            finally:
                for _, tensor in self._pending.values():
                    _restore(tensor)
                self._hook.remove()
                self._hook = None
                _watches.remove(self)

    # Without gradients PyTorch has fused paths, which it takes only for tensors of the usual class.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _enter(self, layer: torch.nn.Module, _inputs: object) -> None:
        if is_compiled(layer) or (id(layer) in self._layers and not torch.is_grad_enabled()):
            self.end()
        else:
            self.use(self._layers.get(id(layer), []))

    def _fetch(self, identity: int) -> None:
        if identity in self._pending:
            self._trainer.use_stream(stream_of(self._device))
            self._trainer.await_tensor(self._pending[identity][0])
            _restore(self._pending.pop(identity)[1])


class Forward:
    """A tensor that the first pass was not seen to use may be used unseen, so later rounds begin by waiting for it."""

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        self._module = module
        self._device = device
        self._seen: set[int] | None = None
        self._watch: _Watch | None = None

    @contextmanager
    def watching(self, tensors: dict[int, torch.Tensor], trainer: Trainer) -> Iterator[None]:
        """The tensors go by their place in the model. However the block ends, all then hold the round's weights."""
        ahead = trainer.runs_ahead()
        watched = {}
        if ahead or self._seen is None:
            for index, tensor in tensors.items():
                safe = self._seen is not None and index in self._seen and not _has_views(tensor)
                if ahead and not safe:
                    trainer.await_tensor(index)
                if type(tensor) in _AWAITED and (safe or self._seen is None):
                    watched[index] = tensor
        self._watch = watch = _Watch(trainer, self._device)
        if watched:
            watch.begin(self._module, watched)
        try:
            yield
        finally:
            self._watch = None
            watch.end()

    def end(self) -> None:
        """Backward has begun."""
        if self._watch:
            self._watch.end()
            if self._seen is None:
                self._seen = self._watch.seen
