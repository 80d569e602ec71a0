"""The two places where a job enters a script: the end of backward, and the optimiser's step."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from torch.utils.hooks import RemovableHandle


@contextmanager
def during_backward(
    parameters: Iterable[tuple[torch.Tensor, Callable[[torch.Tensor], None]]], at_end: Callable[[], None]
) -> Iterator[Callable[[], None]]:
    """Call each parameter's callback when it has its gradient, and `at_end` before a pass that reached any returns.

    Yield a function by which other nodes of a pass say that it has reached them.

    PyTorch has no public hook for the end, so this uses the one that its own DistributedDataParallel does.
    """
    watched: set[int] = set()

    def watch(*_: object) -> None:
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass not in watched:
            watched.add(backward_pass)
            torch.autograd.Variable._execution_engine.queue_callback(lambda: finish(backward_pass))

    def finish(backward_pass: int) -> None:
        watched.remove(backward_pass)
        # Reentrant checkpointing runs a pass of its own inside one node of the script's.
        if (outer_node := torch._C._current_autograd_node()) is not None:
            outer_node.register_hook(watch)
        else:
            at_end()

    def accumulated(ready: Callable[[torch.Tensor], None], parameter: torch.Tensor) -> None:
        watch()
        ready(parameter)

    handles = []
    for parameter, ready in parameters:
        trainable = parameter.requires_grad  # The script may change that within the round.
        hook = functools.partial(accumulated, ready)
        handles.append(parameter.requires_grad_().register_post_accumulate_grad_hook(hook))
        parameter.requires_grad_(trainable)
    try:
        yield watch
    finally:
        for handle in handles:
            handle.remove()


def before_update(optimizer: torch.optim.Optimizer, action: Callable[[], None]) -> RemovableHandle:
    """Call `action` in each step, when the gradients are there and before they are used."""

    def after(closure: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            loss = closure()
            action()
            return loss

        return call

    def before_step(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # A subclass's step and its base's both have the hooks.
        step = sys._getframe(1)
        callers = (frame for frame, _ in traceback.walk_stack(step) if frame is not step)
        if any(each.f_code is step.f_code and each.f_locals.get("self") is optimizer for each in callers):
            return args, kwargs
        if kwargs.get("closure"):
            return args, {**kwargs, "closure": after(kwargs["closure"])}
        if callable(args[-1]):
            return (*args[:-1], after(args[-1])), kwargs
        action()
        return args, kwargs

    return optimizer.register_step_pre_hook(before_step)
