"""One round, as the body of a script's loop sees it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, TypeVar

from fedring._counting import AmbiguousError, samples_in
from fedring._errors import InputError
from fedring._steps import Source, Steps

if TYPE_CHECKING:
    from fedring._core import Trainer
    from fedring._loaders import Loaders
    from fedring._model import Model

Batch = TypeVar("Batch")

_MOST_SAMPLES = 10**12


def sample_count(value: Any, what: str) -> int:
    count = operator.index(value) if isinstance(value, SupportsIndex) else -1
    if not 0 <= count <= _MOST_SAMPLES:
        raise InputError(f"{what} is {value!r}; expected a whole number from 0 to {_MOST_SAMPLES}")
    return count


def metric_values(metrics: Mapping[str, Any]) -> dict[str, float]:
    values = {}
    for name, value in metrics.items():
        try:
            values[str(name)] = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f'metric "{name}" is a {type(value).__name__}; expected one number') from None
    return values


class Round:
    """The model holds the global weights when a round starts, and the round commits when the loop's body ends."""

    def __init__(self, number: int, trainer: Trainer, model: Model, loaders: Loaders) -> None:
        self.number = number
        """From 1."""
        self._live_trainer: Trainer | None = trainer
        self._model = model
        self._loaders = loaders
        self._samples: int | None = None
        self._samples_were_read = False  # As `+=` does, unlike `=`.
        self._steps = Steps(trainer, model) if trainer.syncs_gradients else None

    def batches(
        self,
        loader: Iterable[Batch],
        count: Callable[[Batch], SupportsIndex] | None = None,
        *,
        steps: int | None = None,
    ) -> Iterator[Batch]:
        """Yield the loader's batches and count their samples. Stop early if the job has gone on without this round.

        `count` gives a batch's samples. Without it they come from a DataLoader's sampler, or else from the length that
        the batch's tensors share. With `steps`, yield that many batches instead of one pass: the next round carries on
        from there, and the loader starts again whenever it runs out. Where the uplink syncs gradients, a round is one
        step, so it carries on in the same way and yields the batches of one step, up to the loader's end.
        """
        self._samples = self._samples or 0
        if steps is not None or (self._steps and self._steps.one_only):
            most = None if steps is None else sample_count(steps, "steps")
            sized = itertools.islice(
                self._loaders.carry_on(loader, most is not None, self._trainer.note_progress), most
            )
        else:
            sized = itertools.islice(self._loaders.whole_pass(loader, self._trainer.note_progress), None)
        if not self._wants_batch:
            return
        for batch, size in sized:
            if not self.wanted:
                return
            added = count(batch) if count else self._size_of(batch) if size is None else size
            self._count(self._samples + sample_count(added, "a batch's count"), "batches")
            yield batch
            if not self._wants_batch:
                return

    @property
    def samples(self) -> int:
        """This trainer's weight in the round. A loop that does not use `batches` sets it, or adds each batch."""
        self._samples_were_read = True
        return self._samples or 0

    @samples.setter
    def samples(self, value: int) -> None:
        self._count(value, "added" if self._samples_were_read or self._samples else "assigned")

    @property
    def weights(self) -> Any:
        """The model's arrays, in the form that `join` was given. Code that makes new arrays assigns them to this."""
        self._require_open()
        return self._model.weights()

    @weights.setter
    def weights(self, weights: Mapping[str, Any]) -> None:
        self._require_open()
        self._model.set_weights(weights)

    @property
    def wanted(self) -> bool:
        """False once the job has gone on without this trainer's round."""
        return self._trainer.wanted()

    def report(self, **metrics: SupportsFloat) -> None:
        """Report metrics, each a mean over the samples since it was last reported. The round has their mean."""
        for name, value in metric_values(metrics).items():
            self._trainer.report(name, value, self._samples or 0)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients accumulate. The first backward after the block reduces them all."""
        if not self._steps:
            yield
            return
        before, self._steps.deferring = self._steps.deferring, True
        try:
            yield
        finally:
            self._steps.deferring = before

    def reduce(self) -> bool:
        """Where the ring syncs gradients, replace them with its mean. Return whether to take the step.

        Where the uplink does, send them. The aggregator takes the step.
        With a PyTorch module, `backward` has done this already.
        """
        if (steps := self._steps) is None:
            return self.wanted
        self._model.reduce_on_request(steps)
        return self.wanted and steps.may_step

    def _size_of(self, batch: object) -> int:
        try:
            return samples_in(batch, self._model.sequence_first)
        except AmbiguousError as found:
            raise InputError(f"a batch has {found}, so its samples cannot be counted; pass batches a `count`") from None

    def _count(self, value: object, source: Source) -> None:
        total = sample_count(value, "rnd.samples")
        self._trainer.note_progress()
        if self._steps:
            self._steps.begin_batch(max(total - (self._samples or 0), 0), source)
            self._model.note_count(self._steps)
        self._samples = total

    @property
    def _wants_batch(self) -> bool:
        return not self._steps or self._steps.wants_batch

    @property
    def _trainer(self) -> Trainer:
        return self._require_open()

    def _require_open(self) -> Trainer:
        if self._live_trainer is None:
            raise InputError(f"round {self.number} is over; use it only in the body of its loop")
        return self._live_trainer

    @contextmanager
    def _open(self) -> Iterator[Round]:
        try:
            with self._model.training(self._steps):
                yield self
            self._loaders.end_round()
            if self._steps:
                self._steps.require_right_weight()
            else:
                self._trainer.count(self.samples)
            if self._samples is None and self.wanted:
                raise InputError(
                    f"round {self.number} has no count of samples; loop over rnd.batches(loader), or set rnd.samples"
                )
        finally:
            self._live_trainer = self._steps = None
