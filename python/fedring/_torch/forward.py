"""Lets a forward pass start before the round's weights are here, and makes it wait for each tensor as it comes to it.

A layer waits for its own tensors when it is called. Scripts also use tensors from outside their layers, so until one
has come it has a class that makes every operation on it wait too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_leaves

from fedring._torch.export import stream_of

if TYPE_CHECKING:
    from fedring._core import Trainer

# What tells nothing of a tensor's numbers.
_PROPERTIES = ("grad", "grad_fn", "requires_grad", "is_leaf", "shape", "ndim", "dtype", "device", "layout", "is_cuda")
_BLIND = {
    *(getattr(getattr(torch.Tensor, name), access) for name in _PROPERTIES for access in ("__get__", "__set__")),
    *(torch.Tensor.size, torch.Tensor.dim, torch.Tensor.numel, torch.Tensor.is_floating_point),
}

_awaiters: dict[int, Callable[[], None]] = {}


class _Awaited:
    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function not in _BLIND:
            for each in tree_leaves((args, kwargs)):
                _fetch(each)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))


_AWAITED = {usual: type(usual.__name__, (_Awaited, usual), {}) for usual in (torch.Tensor, torch.nn.Parameter)}


def _release(tensor: object) -> Callable[[], None] | None:
    if isinstance(tensor, _Awaited):
        tensor.__class__ = type(tensor).__bases__[1]
    return _awaiters.pop(id(tensor), None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _fetch(tensor: object) -> None:
    if awaiter := _release(tensor):
        awaiter()


def _enter(layer: torch.nn.Module, _inputs: object) -> None:
    for tensor in (*layer._parameters.values(), *layer._buffers.values()):
        _fetch(tensor)


def can_be_watched(module: torch.nn.Module) -> bool:
    """Compiled code does not stop at each layer."""
    return not any(
        isinstance(each, torch.jit.ScriptModule) or hasattr(each, "_orig_mod") or each._compiled_call_impl
        for each in module.modules()
    )


class Forward:
    """A tensor that the first pass was not seen to use may be used unseen, so later rounds begin by waiting for it."""

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        self._module = module
        self._device = device
        self._used: set[int] = set()
        self._learning = True
        self._tensors: dict[int, torch.Tensor] = {}

    @contextmanager
    def watching(self, tensors: dict[int, torch.Tensor], trainer: Trainer) -> Iterator[None]:
        """The tensors go by their place in the model."""
        ahead = trainer.runs_ahead()
        if not ahead and not self._learning:
            yield
            return
        for index, tensor in tensors.items():
            if ahead and index not in self._used:
                trainer.await_tensor(index)
            if type(tensor) in _AWAITED and (self._learning or index in self._used):
                self._tensors[index] = tensor
                _awaiters[id(tensor)] = functools.partial(self._await, trainer, index)
                tensor.__class__ = _AWAITED[type(tensor)]
        with ExitStack() as stack:
            stack.callback(self._stop)
            for layer in self._module.modules():
                if layer._parameters or layer._buffers:
                    stack.enter_context(layer.register_forward_pre_hook(_enter, prepend=True))
            yield

    def end(self) -> None:
        """Backward has begun."""
        self._learning = False
        while self._tensors:
            _fetch(self._tensors.popitem()[1])

    def _await(self, trainer: Trainer, index: int) -> None:
        if self._learning and torch._C._current_graph_task_id() < 0:
            self._used.add(index)
        trainer.use_stream(stream_of(self._device))
        trainer.await_tensor(index)

    def _stop(self) -> None:
        while self._tensors:
            _release(self._tensors.popitem()[1])
