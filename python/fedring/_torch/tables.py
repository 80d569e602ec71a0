"""The embedding tables in a module, as a job's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from fedring._errors import InputError
from fedring._torch.embedding import Binding, Embedding

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._model import Kind


class Tables:
    def __init__(self, module: torch.nn.Module) -> None:
        self._modules = {
            name or "embedding": each for name, each in module.named_modules() if isinstance(each, Embedding)
        }
        self._bindings: list[Binding] = []

    @property
    def names(self) -> list[str]:
        return list(self._modules)

    def declare(self, kinds: Mapping[str, Kind]) -> list[Table]:
        for name in self._modules:
            if kinds.get(name) == "buffer":
                raise InputError(f'buffers names "{name}", which is an embedding table')
        return [each._declare(name, kinds.get(name) == "local") for name, each in self._modules.items()]

    def join(self, trainer: Trainer) -> None:
        for index, (name, each) in enumerate(self._modules.items()):
            each._binding = Binding(trainer, index, name)
            self._bindings.append(each._binding)

    @contextmanager
    def training(self, backward_runs: Callable[[], None]) -> Iterator[None]:
        for binding in self._bindings:
            binding.backward_runs = backward_runs
        try:
            yield
        finally:
            for binding in self._bindings:
                binding.backward_runs = None
