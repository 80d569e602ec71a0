"""The PyTorch hooks by which fedring sees a script's backward passes and optimizer steps."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from fedring._torch.optimizers import is_wrapper


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@contextmanager
def during_backward(
    parameters: Iterable[tuple[torch.Tensor, Callable[[torch.Tensor], None]]],
    at_start: Callable[[], None],
    at_end: Callable[[], None],
) -> Iterator[Callable[[], None]]:
    """Watch the backward passes that run inside the block.

    parameters: pairs of a parameter and a callback, which is called once that parameter's gradient is accumulated.
    at_start: called before a pass adds to a parameter's gradient, and so possibly several times in one pass.
    at_end: called just before a pass returns, if the pass has reached any of the parameters.

    The block gets a function by which another autograd node, such as a table's lookup, says that a pass has reached it.
    PyTorch has no public hook for the end of a pass, so this uses the same private one as DistributedDataParallel.
    """
    watched: set[int] = set()

    def watch(*_: object) -> None:
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass not in watched:
            watched.add(backward_pass)
            torch.autograd.Variable._execution_engine.queue_callback(lambda: finish(backward_pass))

    def finish(backward_pass: int) -> None:
        watched.remove(backward_pass)
        # Reentrant checkpointing runs a nested pass inside one node of the script's pass. Wait for the outer pass.
        if (outer_node := torch._C._current_autograd_node()) is not None:
            outer_node.register_hook(watch)
        else:
            at_end()

    def accumulated(ready: Callable[[torch.Tensor], None], parameter: torch.Tensor) -> None:
        watch()
        ready(parameter)

    handles = []
    for parameter, ready in parameters:
        trainable = parameter.requires_grad  # Hook frozen parameters too: the script may unfreeze them in the round.
        hook = functools.partial(accumulated, ready)
        handles.append(parameter.requires_grad_().register_hook(lambda _: at_start()))
        handles.append(parameter.register_post_accumulate_grad_hook(hook))
        parameter.requires_grad_(trainable)
    try:
        yield watch
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def around_updates(before: Callable[[Optimizer], None], after: Callable[[Optimizer], None]) -> Iterator[None]:
    """Call `before` in each step of any base optimizer, once the gradients exist and before they are applied.

    Call `after` when any optimizer's step has ended.
    """

    def then_before(optimizer: Optimizer, closure: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            loss = closure()
            before(optimizer)
            return loss

        return call

    def before_step(
        optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # If a subclass's `step` calls its base class's `step`, the hooks run twice. Only the outer call counts.
        step = sys._getframe(1)
        callers = (frame for frame, _ in traceback.walk_stack(step) if frame is not step)
        if is_wrapper(optimizer) or any(
            f.f_code is step.f_code and f.f_locals.get("self") is optimizer for f in callers
        ):
            return args, kwargs
        if kwargs.get("closure"):
            return args, {**kwargs, "closure": then_before(optimizer, kwargs["closure"])}
        if callable(args[-1]):
            return (*args[:-1], then_before(optimizer, args[-1])), kwargs
        before(optimizer)
        return args, kwargs

    with register_optimizer_step_pre_hook(before_step), register_optimizer_step_post_hook(lambda each, *_: after(each)):
        yield
