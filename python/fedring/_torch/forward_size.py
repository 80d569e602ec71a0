"""Observes how many samples the model receives in a forward pass. `_steps` describes when that size is needed."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from fedring._counting import AmbiguousError, samples_in
from fedring._steps import Steps


def _tokens_in(value: object) -> int:
    is_tokens = isinstance(value, torch.Tensor) and value.dim() == 2 and not value.is_floating_point()
    return value.numel() if is_tokens else 0  # type: ignore[attr-defined]


class ForwardSize:
    def __init__(self, module: torch.nn.Module, sequence_first: bool) -> None:
        self._module = module
        self._sequence_first = sequence_first
        self._layers: set[int] = set()
        self._hook: RemovableHandle | None = None
        self._steps: Steps | None = None

    def observe_next(self, steps: Steps) -> None:
        """If `steps` wants a size, tell it that of the next call of the module or a submodule with gradients on."""
        if not steps.wants_forward_size:
            return
        self._layers = self._layers or {id(each) for each in self._module.modules()}
        self._hook = self._hook or register_module_forward_pre_hook(self._enter)
        self._steps = steps

    def stop(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = self._steps = None

    def _enter(self, layer: torch.nn.Module, inputs: Any) -> None:
        if torch.compiler.is_compiling() or id(layer) not in self._layers or not torch.is_grad_enabled():
            return
        steps = self._steps
        self.stop()
        # If the input is a batch of tokens, the script may be counting those tokens and not the samples.
        if steps is None or (len(inputs) == 1 and steps.may_count(_tokens_in(inputs[0]))):
            return
        with contextlib.suppress(AmbiguousError):
            steps.note_forward(samples_in(inputs, self._sequence_first))
