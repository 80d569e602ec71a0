"""The interface between a run and a model, whichever library holds the model's tensors.

`Model` has two implementations, called adapters: `_arrays.Arrays` and `_torch.module.TorchModel`.

Each tensor is of one `Kind`:
- A "parameter" is trained, and is aggregated across trainers.
- A "buffer" is not trained, and is combined across trainers without the aggregator's optimizer.
- A "frozen" tensor never changes, so it is sent only to a process that lacks it.
- A "local" tensor never leaves its trainer.
"""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from fedring._core import Table, Trainer
from fedring._errors import InputError
from fedring._steps import Steps, Weighting

Kind = Literal["parameter", "buffer", "frozen", "local"]


@dataclass(frozen=True)
class TensorShard:
    """Says that this rank holds only some rows of a tensor."""

    first_row: int
    all_rows: int


@dataclass(frozen=True)
class Entry:
    """Describes one of the model's tensors to `_core`. `aliases` are the other names of a tied tensor."""

    name: str
    aliases: list[str]
    kind: Kind
    stored_as: str | None = None
    """The tensor's dtype in a safetensors file, if `_core` sees the tensor as pairs of floats or as bytes."""
    is_merged_into: bool = False
    """Whether this is a frozen weight to which its layer may add an adapter in eval mode, as LoRA layers do."""
    shard: TensorShard | None = None
    adapter_name: str | None = None
    """The tensor's name in the file of a PEFT adapter."""


class ProcessGroup(Protocol):
    """The ranks with which a script trains. trainer/api/model.hpp has the details."""

    rank: int
    size: int
    syncs_gradients: bool

    def all_gather(self, own: bytes) -> list[bytes]: ...


@dataclass(frozen=True)
class KindOverrides:
    """What overrides the kinds of tensors: the arguments `local` and `buffers` of `join`, and the job's privacy."""

    local: str | Iterable[str]
    buffers: str | Iterable[str]
    reveals: bool = False
    """As `reveal` of `join`."""
    is_masked: bool = False
    """Whether the job has secure aggregation."""
    is_noised: bool = False
    """Whether the job has site_dp."""

    def is_uncovered(self, kind: Kind, values: Any) -> bool:
        """Whether the job's privacy cannot carry this tensor, which must then be local."""
        if kind in ("frozen", "local") or not (self.is_masked or self.is_noised):
            return False
        dtype = str(values.dtype)
        if "float8" in dtype or not ("float" in dtype or "complex" in dtype):
            return True
        return kind == "buffer" and (self.is_noised or not (abs(values) < math.inf).all())

    def kinds(self, names: Collection[str]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(_matching("buffers", self.buffers, names), "buffer")
        kinds.update(dict.fromkeys(_matching("local", self.local, names), "local"))
        return kinds


class ModelState(Protocol):
    """The state that goes with a model and is never sent to the aggregator, such as an optimizer's moments."""

    meshes: list[Any]
    """The device meshes over which the model is sharded."""

    def shared(self) -> dict[str, Any]:
        """Return the state that a member of the ring may copy from this one, if that member is behind."""

    def own(self) -> dict[str, Any]:
        """Return the state that belongs to this trainer alone."""

    def load_own(self, saved: dict[str, Any]) -> None:
        """Load a saved result of `own`. A call of `load_shared` follows, with the state saved at the same time."""

    def load_shared(self, theirs: dict[str, Any]) -> None:
        """Load a result of `shared`, which is either a peer's or this trainer's saved one."""

    def reset(self) -> None:
        """Clear the optimizers' gradients, and those of their moments that are not finite."""


class Model(Protocol):
    """A model as `Run` and `Round` use it."""

    entries: list[Entry]
    config: dict[str, str]
    """The texts of the model's config.json and its like, by file name."""
    awaits_tensors: bool
    """Whether a round may start before its weights have arrived. `training` then waits for each tensor at its use."""

    sequence_first: bool
    """Whether the model has layers whose inputs have time as their first axis."""

    @property
    def process_group(self) -> ProcessGroup | None: ...

    @property
    def state(self) -> ModelState: ...

    def join(self, trainer: Trainer) -> None:
        """Prepare for what the job asks of this trainer, or raise InputError."""

    def start(self) -> None:
        """Called once, when the loop over the rounds begins."""

    def finish(self) -> None:
        """Called after the last round, when the tensors hold the final model."""

    def leave_early(self) -> None:
        """Called if the loop ends before the job does, as by a `break` or an exception."""

    def values(self) -> list[object]:
        """Return the arrays that `_core` reads and overwrites, in the order of `entries`. A local tensor has None."""

    def weights(self) -> Any:
        """Return the tensors in the structure in which the script gave them."""

    def set_weights(self, weights: Mapping[str, Any]) -> None: ...

    def proximal_mu(self) -> float:
        """Return FedProx's mu to a script that may add the proximal term itself."""

    def tables(self) -> list[Table]: ...

    def stream(self) -> int:
        """Return the CUDA stream that currently works on the tensors, or 0."""

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        """Hand the gradients to `trainer`. Return whether the script's optimizer should step."""

    def reduce_on_request(self, steps: Steps) -> None:
        """Called when the script calls `rnd.reduce`."""

    def average(self, steps: Steps, gradients: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
        """Called when the script calls `rnd.average`. Return the ring's mean, in the structure of `gradients`."""

    def note_count(self, steps: Steps) -> None:
        """Called after the script has counted samples."""

    def training(self, trainer: Trainer, number: int, steps: Steps | None) -> AbstractContextManager[None]:
        """Return a context manager for a round's body. `steps` is None unless the job syncs gradients."""

    def after_each_step(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        """Return a context manager in which each step of the model's optimizer, if that can be seen, ends in `call`."""

    def syncing(self) -> AbstractContextManager[None]:
        """Return a context manager in which `_core` reads and writes the tensors in the middle of a round."""

    def withholds_metrics(self) -> bool:
        """Whether the round's training metrics are private."""

    def count_to_send(self, samples: int) -> int:
        """Return the round's count of samples, or what stands for it if it is private."""

    def evaluating(self) -> AbstractContextManager[Any]:
        """Return a context manager for a call of the script's `evaluate`. It yields the argument for that call."""


def _matching(argument: str, patterns: str | Iterable[str], names: Collection[str]) -> set[str]:
    """Return the names that match any pattern. A pattern is a tensor's name, a module's name or a shell pattern."""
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
