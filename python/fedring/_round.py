"""`Round`, the object that the body of a script's training loop works with."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, SupportsFloat, SupportsIndex, TypeVar

from fedring._core import Trainer
from fedring._counting import AmbiguousError, samples_in
from fedring._errors import InputError
from fedring._loaders import Loaders
from fedring._model import Model
from fedring._steps import CountSource, Steps
from fedring._streaming import Stream

Batch = TypeVar("Batch")

_MAX_SAMPLES = 10**12


def sample_count(value: Any, what: str) -> int:
    count = operator.index(value) if hasattr(value, "__index__") else -1
    if not 0 <= count <= _MAX_SAMPLES:
        raise InputError(f"{what} is {value!r}; expected a whole number from 0 to {_MAX_SAMPLES}")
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
    """One round of training. `Run.rounds` yields it, and it is valid only in the body of that loop.

    The model holds the global weights when the body starts. When the body ends, the trainer commits the round: it
    contributes its training to the next global model, weighted by `samples`. If the job streams, the model holds this
    trainer's local weights instead, and its fragments are synced while the body runs.
    """

    def __init__(self, number: int, trainer: Trainer, model: Model, loaders: Loaders) -> None:
        self.number = number
        """The round's number. A job's first round is 1."""
        self._live_trainer: Trainer | None = trainer
        self._model = model
        self._loaders = loaders
        self._samples: int | None = None
        self._may_be_empty = False
        self._samples_were_read = False  # Tells `rnd.samples += n`, which reads first, from `rnd.samples = n`.
        self._steps = Steps(trainer, model.reduce) if trainer.syncs_gradients else None
        self._stream = Stream(trainer, model, steps) if (steps := trainer.streaming_steps) else None
        self._ends_own_steps = False  # A framework's batches are not its steps.
        self._counted = 0  # The samples that the trainer has been told of, unless it counts gradients.

    def batches(
        self,
        loader: Iterable[Batch],
        count: Callable[[Batch], SupportsIndex] | None = None,
        *,
        steps: int | None = None,
    ) -> Iterator[Batch]:
        """Yield the loader's batches, and add the size of each batch to `samples`.

        By default this makes one pass over the loader. It stops early if `wanted` becomes false.

        loader: a DataLoader, or any other iterable of batches.
        count: a function that returns the number of samples in a batch. By default the number comes from the
            DataLoader's sampler, or else from the first axis of the batch's tensors.
        steps: yield this many batches instead of one pass. The next round continues where this round stopped, and the
            loader starts again whenever it runs out.

        If the job's uplink syncs gradients, a round is a single optimizer step. This method then yields only the
        batches of that step, up to the loader's end, and the next round continues from there. If the job streams, this
        method yields the job's `steps` batches, or the multiple of them that it is asked for.
        """
        self._samples = self._samples or 0
        stream = None if self._ends_own_steps else self._stream
        in_round = None if steps is None else sample_count(steps, "steps")
        if stream:
            steps = stream.batches_left(loader, in_round)
        if steps is not None or (self._steps and self._steps.is_single_step):
            limit = None if steps is None else sample_count(steps, "steps")
            counted = itertools.islice(
                self._loaders.resume(loader, limit is not None, self._trainer.note_progress), limit
            )
        else:
            counted = itertools.islice(self._loaders.whole_pass(loader, self._trainer.note_progress), None)
        if not self._wants_batch:
            return
        for batch, size in counted:
            if not self.wanted:
                return
            added = count(batch) if count else self._size_of(batch) if size is None else size
            self._count(self._samples + sample_count(added, "a batch's count"), "batches")
            yield batch
            if stream and stream.ends_step_with_batch(in_round):
                self._end_step()
            if not self._wants_batch:
                return

    @property
    def samples(self) -> int:
        """The number of samples trained on in this round, which is this trainer's weight in the average.

        `batches` keeps the count. A loop that does not use `batches` must assign the total, or add each batch's size
        with `rnd.samples += n`.
        """
        self._samples_were_read = True
        return self._samples or 0

    @samples.setter
    def samples(self, value: int) -> None:
        self._count(value, "added" if self._samples_were_read or self._samples else "assigned")

    @property
    def weights(self) -> Any:
        """The model's arrays: the tree that `join` was given, or a module's tensors by name.

        Code that makes new arrays instead of updating them in place, as JAX does, assigns the new arrays here.
        """
        self._require_open()
        if self._stream:
            self._stream.is_unread = False
        return self._model.weights()

    @weights.setter
    def weights(self, weights: Mapping[str, Any]) -> None:
        self._require_open()
        if self._stream:
            self._stream.require_read()
        self._model.set_weights(weights)

    @property
    def wanted(self) -> bool:
        """Whether the job still wants this round's result. False once the job has gone on without this trainer."""
        return self._trainer.wanted()

    @property
    def last_eval(self) -> dict[str, float] | None:
        """The overall metrics of the last evaluated model, or None. Every trainer of this round has the same.

        A model's evaluation reaches the aggregator with the next round's commits. So round 3 is the first to have one,
        which is that of round 1's model.
        """
        return self._trainer.last_eval()

    def report(self, **metrics: SupportsFloat) -> None:
        """Report training metrics, as in `rnd.report(loss=loss)`.

        Each value is taken as a mean over the samples counted since that metric was last reported. The round's metric
        is the mean of the reported values, weighted by those samples. Under Opacus, they stay at the site unless `join`
        was given `reveal`.
        """
        for name, value in metric_values(metrics).items():
            if not self._model.withholds_metrics():
                self._trainer.report(name, value, self._samples or 0)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients in the block without syncing them, like DistributedDataParallel's `no_sync`.

        The first backward pass after the block syncs the accumulated gradients. If the job does not sync gradients, the
        block has no effect.
        """
        if not self._steps:
            yield
            return
        before, self._steps.deferring = self._steps.deferring, True
        try:
            yield
        finally:
            self._steps.deferring = before

    def reduce(self) -> bool:
        """Sync the gradients, if the job syncs gradients. Return whether the script should now take its step.

        If the ring syncs gradients, they are replaced by the ring's mean. If the uplink syncs gradients, they are sent
        to the aggregator, which takes the step.

        A script with plain arrays calls this before each step. For a PyTorch module, `backward` has already synced the
        gradients.
        """
        if (steps := self._steps) is None:
            return self.wanted
        self._model.reduce_on_request(steps)
        return self.wanted and steps.may_step

    def average(self, gradients: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
        """Like `reduce`, for code that makes new arrays. Return the gradients to step with, or None for no step.

        If the ring syncs gradients, the result is the ring's mean. Otherwise it is `gradients` itself.

        weights: those at which the gradients were taken. The members of a ring check that theirs are equal.
        """
        if self._stream and self._steps:
            self._stream.require_read()
        mean = gradients if self._steps is None else self._model.average(self._steps, gradients, weights)
        return mean if self.wanted and (self._steps is None or self._steps.may_step) else None

    def end_step(self) -> bool:
        """Tell a job that streams that a step has ended. Return whether the round has further steps.

        Only a loop over plain arrays that does not use `batches` needs this. In other jobs, it returns `wanted`.
        """
        if self._stream:
            self._stream.follows_optimizer = False
        return self._end_step()

    def _end_steps_explicitly(self) -> None:
        """For a framework, which calls `end_step` itself."""
        self._ends_own_steps = True
        if self._stream:
            self._stream.follows_optimizer = False

    def _end_step(self) -> bool:
        if not self._stream:
            return self.wanted
        if not self._steps:
            self._hand_count_over(self._samples or 0)
        return self._stream.end_step()

    def _after_optimizer(self) -> None:
        for _ in range(self._stream.steps_ended_by_optimizer(bool(self._samples)) if self._stream else 0):
            self._end_step()

    def _hand_count_over(self, samples: int) -> None:
        self._trainer.count(max(samples - self._counted, 0))
        self._counted = max(samples, self._counted)

    def _size_of(self, batch: object) -> int:
        try:
            return samples_in(batch, self._model.sequence_first)
        except AmbiguousError as found:
            raise InputError(f"a batch has {found}, so its samples cannot be counted; pass batches a `count`") from None

    def _count(self, value: object, source: CountSource) -> None:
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
        """Surround the loop's body. At the end, check the count of samples and make this object unusable."""
        try:
            following = self._model.after_each_step(self._after_optimizer) if self._stream else nullcontext()
            with self._model.training(self._trainer, self.number, self._steps), following:
                yield self
            self._loaders.end_round()
            if self._steps:
                self._steps.require_right_weight()
            else:
                self._hand_count_over(self._model.count_to_send(self.samples))
            if self._samples is None and self.wanted and not self._may_be_empty:
                raise InputError(
                    f"round {self.number} has no count of samples; loop over rnd.batches(loader), or set rnd.samples"
                )
        finally:
            self._live_trainer = self._steps = self._stream = None
