"""What a run needs of a model, whichever library holds its tensors."""

from __future__ import annotations

import fnmatch
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from fedring._errors import InputError

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._steps import Steps, Weighting


Kind = Literal["parameter", "buffer", "frozen", "local"]


@dataclass(frozen=True)
class Entry:
    """One tensor, with the other names that it has if it is tied."""

    name: str
    aliases: list[str]
    kind: Kind
    stored_as: str | None = None
    """Its type in a safetensors file, if the compiled part sees it as pairs of floats or as bytes."""
    is_merged_into: bool = False
    """Whether it is frozen, and its layer may add to it in eval mode and subtract again for training."""


@dataclass(frozen=True)
class Choices:
    """The tensors that a script has picked out, as it gave them to `join`."""

    local: str | Iterable[str]
    buffers: str | Iterable[str]

    def kinds(self, names: Collection[str]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(_matching("buffers", self.buffers, names), "buffer")
        kinds.update(dict.fromkeys(_matching("local", self.local, names), "local"))
        return kinds


class ModelState(Protocol):
    """What a script has with its model that does not go to the aggregator."""

    def shared(self) -> dict[str, Any]:
        """What a member that is behind takes over from a ring-mate."""

    def own(self) -> dict[str, Any]: ...

    def load_own(self, saved: dict[str, Any]) -> None:
        """After a restart. `load_shared` follows, with the part that was saved at the same time."""

    def load_shared(self, theirs: dict[str, Any]) -> None: ...

    def reset(self) -> None:
        """Forget the moments, which may hold NaN."""


class Model(Protocol):
    """Lists of arrays are in the order of `entries`, with None where an entry has no part in the call."""

    entries: list[Entry]
    awaits_tensors: bool
    """Whether a round may start before its weights are here, as `training` waits for each when it is needed."""

    sequence_first: bool
    """Whether it has layers whose inputs have time as their first axis."""

    @property
    def state(self) -> ModelState: ...

    def join(self, trainer: Trainer) -> None:
        """Prepare for what the job asks of this trainer, or raise InputError."""

    def start(self) -> None:
        """The loop over the rounds begins."""

    def finish(self) -> None:
        """The tensors hold the final model."""

    def leave_early(self) -> None:
        """The loop has ended in the middle of a round."""

    def values(self) -> list[object]: ...

    def weights(self) -> Any:
        """The tensors, in the form in which the script gave them."""

    def set_weights(self, weights: Mapping[str, Any]) -> None: ...

    def proximal_mu(self) -> float:
        """For a script that may add FedProx's term itself."""

    def tables(self) -> list[Table]: ...

    def stream(self) -> int:
        """The CUDA stream that works on the tensors just now, or 0."""

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        """Hand the gradients over, and say whether there is a step to take."""

    def reduce_on_request(self, steps: Steps) -> None:
        """The script has called `rnd.reduce`."""

    def note_count(self, steps: Steps) -> None:
        """The script has counted samples."""

    def training(self, steps: Steps | None) -> AbstractContextManager[None]:
        """Surround a round's body. There are steps if the job syncs gradients."""

    def evaluating(self) -> AbstractContextManager[Any]:
        """Surround a call of `evaluate`, and give its argument."""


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
