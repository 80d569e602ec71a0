"""A model that is a mapping of names to NumPy or other DLPack arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from fedring import _libraries
from fedring._errors import InputError
from fedring._model import Choices, Entry

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._steps import Steps


def _detached(array: Any) -> object:
    return array.detach() if getattr(array, "requires_grad", False) else array


class Arrays:
    """The mappings are read afresh at each use, so a script may put new arrays into them."""

    state = None
    awaits_tensors = False

    def __init__(self, arrays: Mapping[str, object], gradients: Mapping[str, object] | None, choices: Choices) -> None:
        for name in [*arrays, *(gradients or ())]:
            if not isinstance(name, str):
                raise InputError(f"a tensor's name is a string, and {name!r} is not")
            if name not in arrays:
                raise InputError(f'gradients has "{name}", which is not in the model')
        self._arrays = arrays
        self._gradients = gradients
        kinds = choices.kinds(arrays)
        self.entries = [Entry(name, [], kinds.get(name, "parameter")) for name in arrays]

    def join(self, trainer: Trainer) -> None:
        if trainer.syncs_gradients and self._gradients is None:
            raise InputError(
                "the job syncs gradients; pass join the arrays that hold them as `gradients`, "
                "and call rnd.reduce() before each step"
            )

    def leave_early(self) -> None:
        pass

    def values(self) -> list[object]:
        if changed := self._arrays.keys() ^ {entry.name for entry in self.entries}:
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
        return [None if entry.kind == "local" else _detached(self._arrays[entry.name]) for entry in self.entries]

    def tables(self) -> list[Table]:
        return []

    def stream(self) -> int:
        return 0

    def reduce(self, trainer: Trainer, samples: int, again: bool) -> bool:
        given = self._gradients or {}
        reached = [entry.name in given for entry in self.entries]
        arrays = [_detached(given.get(entry.name)) for entry in self.entries]
        return trainer.reduce(samples, arrays, reached, _libraries.core().BatchOptions(again)) is not None

    @contextmanager
    def training(self, steps: Steps | None) -> Iterator[None]:
        yield
        if steps and steps.forgotten:
            raise InputError("the job syncs gradients; call rnd.reduce() before each step")

    def evaluating(self) -> AbstractContextManager[None]:
        return nullcontext()
