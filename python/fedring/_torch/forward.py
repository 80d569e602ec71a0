"""Lets a forward pass start before all of the round's weights have arrived, and waits for each tensor at its use.

A layer waits for its own tensors when it is called. Scripts also use tensors outside their layers. So until a tensor
has arrived, its class is swapped for a subclass in which every operation waits too. Wherever these two mechanisms might
miss a use, or change what PyTorch computes, the script waits for the whole model instead.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from fedring._core import Trainer
from fedring._torch.export import stream_of

# The properties and methods that do not read a tensor's values, and so need not wait.
_PROPERTIES = ("grad", "grad_fn", "requires_grad", "is_leaf", "shape", "ndim", "dtype", "device", "layout", "is_cuda")
_METADATA_ONLY = {
    *(getattr(getattr(torch.Tensor, name), access) for name in _PROPERTIES for access in ("__get__", "__set__")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.is_floating_point),
}

_all_pending: list[_PendingWeights] = []


class _Awaited:
    """A mixin for a tensor whose weights may not have arrived. An operation on the tensor first waits for them."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function not in _METADATA_ONLY:
            _use(tree_leaves((args, kwargs)))
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


_AWAITED = {usual: type(usual.__name__, (_Awaited, usual), {}) for usual in (torch.Tensor, torch.nn.Parameter)}


def _restore(tensor: object) -> None:
    if isinstance(tensor, _Awaited):
        tensor.__class__ = type(tensor).__bases__[1]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _use(arguments: list[object]) -> None:
    for pending in tuple(_all_pending):
        pending.use([id(each) for each in arguments])
    for each in arguments:
        _restore(each)  # A deep copy of an awaited tensor has the awaited class too, and no round waits for the copy.


def _end_all() -> None:
    for pending in tuple(_all_pending):
        pending.end()


os.register_at_fork(before=_end_all)  # No weights would arrive in a forked child.


def is_compiled(module: torch.nn.Module) -> bool:
    scripted = getattr(torch.jit, "ScriptModule", ())
    return isinstance(module, scripted) or hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


def _has_views(tensor: torch.Tensor) -> bool:
    """Whether the storage has other holders than these three: the tensor, `_core` and the temporary storage object."""
    return bool(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) > 3)


class _PendingWeights:
    """Tracks the tensors that one round is still waiting for. Any thread may use a tensor, hence the lock."""

    def __init__(self, trainer: Trainer, device: torch.device) -> None:
        self._trainer = trainer
        self._device = device
        self._lock = threading.RLock()
        # By the tensor's id: its index in the model, and the tensor.
        self._pending: dict[int, tuple[int, torch.Tensor]] = {}
        # By the layer's id: the ids of its tensors. They are noted ahead, as a functional call swaps other tensors in.
        self._layers: dict[int, list[int]] = {}
        self._hook: RemovableHandle | None = None
        self.seen: set[int] = set()  # The indices of the tensors that were used outside a backward pass.

    def begin(self, module: torch.nn.Module, tensors: dict[int, torch.Tensor]) -> None:
        self._pending = {id(tensor): (index, tensor) for index, tensor in tensors.items()}
        for layer in module.modules():
            self._layers[id(layer)] = [id(each) for each in (*layer._parameters.values(), *layer._buffers.values())]
        for tensor in tensors.values():
            tensor.__class__ = _AWAITED[type(tensor)]
        self._hook = register_module_forward_pre_hook(self._enter)
        _all_pending.append(self)

    def use(self, identities: list[int]) -> None:
        with self._lock:
            for identity in identities:
                if identity in self._pending and torch._C._current_graph_task_id() < 0:
                    self.seen.add(self._pending[identity][0])
                self._fetch(identity)

    def end(self) -> None:
        """Wait for all remaining tensors, and remove the hook."""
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
                _all_pending.remove(self)

    # With gradients disabled, PyTorch has fused paths that it takes only for tensors of the ordinary classes.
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


class ForwardOverlap:
    """Decides for each round which tensors may arrive during the forward pass.

    The first forward pass waits for everything, and records which tensors it is seen to use. Any other tensor might be
    used in a way that cannot be seen, so later rounds wait for that tensor before they begin.
    """

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        self._module = module
        self._device = device
        self._seen: set[int] | None = None
        self._pending_weights: _PendingWeights | None = None

    @contextmanager
    def watching(self, tensors: dict[int, torch.Tensor], trainer: Trainer) -> Iterator[None]:
        """Surround a round's body. However the block ends, all tensors then hold the round's weights.

        `tensors` is keyed by each tensor's index in the model.
        """
        ahead = trainer.runs_ahead()
        watched = {}
        if ahead or self._seen is None:
            for index, tensor in tensors.items():
                safe = self._seen is not None and index in self._seen and not _has_views(tensor)
                if ahead and not safe:
                    trainer.await_tensor(index)
                if type(tensor) in _AWAITED and (safe or self._seen is None):
                    watched[index] = tensor
        self._pending_weights = pending = _PendingWeights(trainer, self._device)
        if watched:
            pending.begin(self._module, watched)
        try:
            yield
        finally:
            self._pending_weights = None
            pending.end()

    def end(self) -> None:
        """Wait for all remaining tensors, because the backward pass has begun."""
        if self._pending_weights:
            self._pending_weights.end()
            if self._seen is None:
                self._seen = self._pending_weights.seen
