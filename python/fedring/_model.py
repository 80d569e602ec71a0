"""What a run needs of a model, whichever library holds its tensors."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from fedring._errors import InputError

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._steps import Steps


Kind = Literal["parameter", "buffer", "frozen", "local"]


@dataclass(frozen=True)
class Entry:
    """One tensor, with the other names that it has if it is tied."""

    name: str
    aliases: list[str]
    kind: Kind


@dataclass(frozen=True)
class Choices:
    """The tensors that a script has picked out, as it gave them to `join`."""

    local: str | Iterable[str]
    buffers: str | Iterable[str]

    def kinds(self, names: Collection[str]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(_matching("buffers", self.buffers, names), "buffer")
        kinds.update(dict.fromkeys(_matching("local", self.local, names), "local"))
        return kinds


class OptimizerState(Protocol):
    """What a member that is behind takes over from a ring-mate. The views last only for the call."""

    def save(self, allocate: Callable[[int], memoryview]) -> None: ...

    def load(self, data: memoryview) -> None: ...

    def reset(self) -> None:
        """Forget the moments, which may hold NaN."""


class Model(Protocol):
    """Lists of arrays are in the order of `entries`, with None where an entry has no part in the call."""

    entries: list[Entry]
    awaits_tensors: bool
    """Whether a round may start before its weights are here, as `training` waits for each when it is needed."""

    @property
    def state(self) -> OptimizerState | None: ...

    def join(self, trainer: Trainer) -> None:
        """Prepare for what the job asks of this trainer, or raise InputError."""

    def leave_early(self) -> None:
        """The loop has ended in the middle of a round."""

    def values(self) -> list[object]: ...

    def tables(self) -> list[Table]: ...

    def stream(self) -> int:
        """The CUDA stream that works on the tensors just now, or 0."""

    def reduce(self, trainer: Trainer, samples: int, again: bool) -> bool:
        """Hand the gradients over, and say whether there is a step to take."""

    def training(self, steps: Steps | None) -> AbstractContextManager[None]:
        """Surround a round's body. There are steps if the job syncs gradients."""

    def evaluating(self) -> AbstractContextManager[None]: ...


def _matching(argument: str, patterns: str | Iterable[str], names: Collection[str]) -> set[str]:
    """The names that are given by themselves, by a module that holds them, or by a shell pattern."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise InputError(f"{argument} takes the names of tensors, and was given a {type(pattern).__name__}")
        found = {
            name
            for name in names
            if f"{name}.".startswith(f"{pattern.removesuffix('.')}.") or fnmatch.fnmatchcase(name, pattern)
        }
        if not found:
            raise InputError(f"{argument} names {pattern!r}, which matches none of {', '.join(list(names)[:8])}, ...")
        chosen |= found
    return chosen
