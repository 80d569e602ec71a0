"""One round, as the body of a script's loop sees it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex

from fedring._batches import Batch, Bookmarks, leading_dimension
from fedring._errors import InputError
from fedring._steps import Steps

if TYPE_CHECKING:
    from fedring._core import Trainer
    from fedring._model import Model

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

    def __init__(self, number: int, trainer: Trainer, model: Model, bookmarks: Bookmarks) -> None:
        self.number = number
        """From 1."""
        self._live_trainer: Trainer | None = trainer
        self._model = model
        self._bookmarks = bookmarks
        self._samples: int | None = None
        self._steps = Steps(trainer, model) if trainer.syncs_gradients else None

    def batches(
        self,
        loader: Iterable[Batch],
        count: Callable[[Batch], SupportsIndex] | None = None,
        *,
        steps: int | None = None,
    ) -> Iterator[Batch]:
        """Yield the loader's batches and count their samples. Stop early if the job has gone on without this round.

        `count` gives a batch's samples, by default the leading dimension of its first tensor. With `steps`, yield
        that many batches instead of one pass: the next round carries on from there, and the loader starts again
        whenever it runs out. Where the uplink syncs gradients, a round is one step, so it carries on in the same way
        and yields one batch, or more while `no_sync` accumulates, up to the loader's end.
        """
        self._samples = self.samples
        if steps is not None or (self._steps and self._steps.one_only):
            most = None if steps is None else sample_count(steps, "steps")
            loader = itertools.islice(self._bookmarks.resume(loader, wraps=most is not None), most)
        if not self._wants_batch:
            return
        for batch in loader:
            if not self.wanted:
                return
            self.samples += sample_count((count or leading_dimension)(batch), "a batch's count")
            yield batch
            if not self._wants_batch:
                return

    @property
    def samples(self) -> int:
        """This trainer's weight in the round. A loop that does not use `batches` sets it, or adds each batch."""
        return self._samples or 0

    @samples.setter
    def samples(self, value: int) -> None:
        total = sample_count(value, "rnd.samples")
        self._trainer.note_progress()
        if self._steps:
            self._steps.begin_batch(max(total - self.samples, 0))
        self._samples = total

    @property
    def wanted(self) -> bool:
        """False once the job has gone on without this trainer's round."""
        return self._trainer.wanted()

    def report(self, **metrics: SupportsFloat) -> None:
        """Set metrics of this round, each a mean over its samples. A value that is not finite is left out."""
        for name, value in metric_values(metrics).items():
            self._trainer.report(name, value)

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
        if self._steps and self._steps.outstanding:
            self._steps.reduce()
        return self.wanted and (not self._steps or self._steps.may_step)

    @property
    def _wants_batch(self) -> bool:
        return not self._steps or self._steps.wants_batch

    @property
    def _trainer(self) -> Trainer:
        if self._live_trainer is None:
            raise InputError(f"round {self.number} is over; use it only in the body of its loop")
        return self._live_trainer

    @contextmanager
    def _open(self) -> Iterator[Round]:
        try:
            with self._model.training(self._steps):
                yield self
            if not self._steps:
                self._trainer.count(self.samples)
            if self._samples is None and self.wanted:
                raise InputError(
                    f"round {self.number} has no count of samples; loop over rnd.batches(loader), or set rnd.samples"
                )
        finally:
            self._live_trainer = self._steps = None
