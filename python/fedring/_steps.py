"""Which samples stand behind each gradient, in a round of a job that syncs gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fedring._errors import InputError

if TYPE_CHECKING:
    from fedring._core import Trainer
    from fedring._model import Model


class Steps:
    """A batch's samples join a step only once a gradient has come of them, so a skipped batch has no weight."""

    def __init__(self, trainer: Trainer, model: Model) -> None:
        self.trainer = trainer
        self._model = model
        self._batch: int | None = None  # Of the newest batch, those that are in no gradient yet.
        self._accumulated = 0  # Those in gradients that are not reduced yet.
        self._weight = 0  # Of this batch's last reduction.
        self._unreduced = False
        self._reduced_any = False
        self.deferring = False
        self.may_step = True
        self.one_only: bool = trainer.pushes_gradients
        """The round is one step, which the aggregator makes."""
        self.over = False
        """The script has called that step."""

    @property
    def accumulating(self) -> bool:
        return self._unreduced

    @property
    def wants_batch(self) -> bool:
        return not self.one_only or self._batch is None or self.accumulating

    @property
    def outstanding(self) -> bool:
        """Whether the gradients may hold work that has not been handed over."""
        return self._unreduced or bool(self._batch)

    @property
    def forgotten(self) -> bool:
        return self.outstanding and not self._reduced_any

    @property
    def coming(self) -> tuple[int, bool] | None:
        """The samples of the reduction that a backward pass would end in, and whether they were counted before."""
        if self.deferring or self._batch is None:
            return None
        new = self._accumulated + self._batch
        return new or self._weight, new == 0

    def begin_batch(self, samples: int) -> None:
        self._batch = samples
        self._weight = 0

    def end_backward(self) -> None:
        if self.deferring:
            self._take_batch()
            self._unreduced = True
        else:
            self.reduce()

    # Gradients that were reduced before are the same on all members, so a further mean leaves that part as it is.
    def reduce(self) -> None:
        if self.over:
            raise InputError(
                "a gradient came after the optimizer's step; the uplink syncs gradients, so a round is one step"
            )
        self._take_batch()
        again = self._accumulated == 0
        self._weight = self._accumulated or self._weight
        self._accumulated = 0
        self._unreduced = False
        self._reduced_any = True
        self.may_step = self._model.reduce(self.trainer, self._weight, again)

    def _take_batch(self) -> None:
        if self._batch is None:
            raise InputError(
                "a gradient came before any samples; loop over rnd.batches(loader), "
                "or add to rnd.samples before each backward"
            )
        self._accumulated += self._batch
        self._batch = 0
