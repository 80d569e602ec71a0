"""Finds the Embedding modules in a model, declares them to the job as tables, and binds them to the trainer."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from fedring._core import Table, Trainer
from fedring._errors import InputError
from fedring._model import Kind
from fedring._torch.embedding import Binding, Embedding
from fedring._torch.names import named_modules

NO_SCALER = "an Embedding's gradients cannot be unscaled; train in bf16, without a GradScaler"


class Tables:
    def __init__(self, module: torch.nn.Module) -> None:
        self._names: dict[Embedding, list[str]] = {}
        self.paths: dict[str, str] = {}
        """Maps each table's name, and its path through wrappers, to its name."""
        for prefix, path, each in named_modules(module):
            if isinstance(each, Embedding):
                name = prefix[:-1] or "embedding"
                self._names.setdefault(each, []).append(name)
                self.paths |= {name: name, path[:-1] or name: name}
        self._bindings: list[Binding] = []
        self._has_stepped = False

    @property
    def names(self) -> list[str]:
        """The names of all tables. A table that several modules hold has several names, and the job uses the first."""
        return [name for names in self._names.values() for name in names]

    def declare(self, kinds: Mapping[str, Kind]) -> list[Table]:
        for name in self.names:
            if kinds.get(name) == "buffer":
                raise InputError(f'buffers names "{name}", which is an embedding table')
        return [each._declare(names[0], "local" in map(kinds.get, names)) for each, names in self._names.items()]

    def join(self, trainer: Trainer) -> None:
        for index, (each, names) in enumerate(self._names.items()):
            each._binding = Binding(trainer, index, names[0])
            self._bindings.append(each._binding)

    def first_names(self) -> dict[Embedding, str]:
        return {each: names[0] for each, names in self._names.items()}

    def leave_early(self) -> None:
        for binding in self._bindings:
            binding.left = True

    def refuse_scaler(self) -> None:
        """Raise InputError if a GradScaler calls the first optimizer step. This finds a scaler that `join` lacks."""
        if self._has_stepped or not self._bindings:
            return
        self._has_stepped = True
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        if any(isinstance(each, torch.amp.GradScaler) and each.is_enabled() for each in callers):
            raise InputError(NO_SCALER)

    def refuse_opacus(self) -> None:
        if self.names:
            raise InputError(f'Opacus cannot clip the gradients of table "{self.names[0]}"; use torch.nn.Embedding')

    @contextmanager
    def training(self, backward_runs: Callable[[], None]) -> Iterator[None]:
        for binding in self._bindings:
            binding.backward_runs = backward_runs
        try:
            yield
        finally:
            for binding in self._bindings:
                binding.backward_runs = None
