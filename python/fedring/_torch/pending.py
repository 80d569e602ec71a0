"""Finds the gradients that no step has applied by the end of a round, so that they can be saved.

Such gradients exist if a script accumulates batches across the end of a round.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping

import torch

from fedring._torch.shards import local_of


class PendingGradients:
    def __init__(self) -> None:
        # By the parameter's id: the gradient that its last step applied, and that gradient's version.
        self._applied: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def note_step(self, parameters: Iterable[torch.Tensor]) -> None:
        for parameter in parameters:
            if (gradient := parameter.grad) is not None:
                self._applied[id(parameter)] = weakref.ref(gradient), gradient._version

    def of(self, parameters: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: each.grad for name, each in parameters.items() if each.grad is not None and self._is_pending(each)
        }

    @staticmethod
    def load(parameters: Mapping[str, torch.Tensor], gradients: Mapping[str, torch.Tensor]) -> None:
        for name, parameter in parameters.items():
            gradient = gradients.get(name)
            if gradient is None or gradient.shape != parameter.shape:
                parameter.grad = None
            else:
                parameter.grad = (
                    gradient.to(parameter) if gradient.is_sparse else torch.empty_like(parameter).copy_(gradient)
                )

    def _is_pending(self, parameter: torch.Tensor) -> bool:
        gradient, applied = parameter.grad, self._applied.get(id(parameter))
        assert gradient is not None
        if applied and applied[0]() is gradient and applied[1] == gradient._version:
            return False
        return bool((gradient.coalesce().values() if gradient.is_sparse else local_of(gradient)).any())
