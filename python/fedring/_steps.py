"""Which samples stand behind each gradient, in a round of a job that syncs gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from fedring._errors import InputError

if TYPE_CHECKING:
    from fedring._core import StepTotals, Trainer
    from fedring._model import Model

Source = Literal["batches", "added", "assigned"]
"""How a count came: from `rnd.batches`, by `rnd.samples +=`, or by the round's first `rnd.samples =`."""

_ASK_FOR_COUNTS = "loop over rnd.batches(loader), with a `count` if need be, or add to rnd.samples before each backward"


@dataclass(frozen=True)
class Weighting:
    samples: int
    """Those in a gradient that no earlier reduction has counted."""
    weight: int
    """The gradient's weight in the ring's mean."""
    accumulated: bool = False
    """Where a round is one step: the gradient also holds the batches of an earlier reduction."""


class Steps:
    """A batch's samples join a step only once a gradient has come of them, so a skipped batch has no weight.

    A count that is assigned may be that of the whole round. Each gradient then weighs as the batch that the model was
    given for it, if the model can tell.
    """

    def __init__(self, trainer: Trainer, model: Model) -> None:
        self.trainer = trainer
        self._model = model
        self._count: int | None = None  # The newest.
        self._source: Source = "batches"
        self._uncounted = 0  # Of that count, the samples that are in no gradient yet.
        self._forward: int | None = None  # The samples of a forward pass that no backward has followed yet.
        self._forward_sizes: list[int | None] = []  # For each backward since the newest count.
        self._samples = 0  # In gradients that are not reduced yet.
        self._weight = 0  # Of those gradients.
        self._last_weight = 0  # Of the last reduction since the newest count.
        self._first_step: StepTotals | None = None  # The first reduction since then.
        self._stepped: set[int] = set()  # The optimisers that have stepped since then.
        self._unreduced = False
        self._reduced_samples = 0
        self.leftover: Weighting | None = None
        """The batches that the last round has left in the gradients, until a backward pass adds to those."""
        self.reductions = 0
        self.deferring = False
        self.may_step = True
        self.one_only: bool = trainer.pushes_gradients
        """The round is one step, which the aggregator makes."""
        self.waits_for_step = False
        """That step has as many batches as the script takes before it calls its optimiser."""
        self.over = False
        """The script has called that step."""

    @property
    def accumulating(self) -> bool:
        return self._unreduced

    @property
    def wants_batch(self) -> bool:
        return not self.one_only or self._count is None or self.accumulating or (self.waits_for_step and not self.over)

    @property
    def wants_forward_size(self) -> bool:
        return self._source != "batches" and self._forward is None and not self.one_only

    @property
    def outstanding(self) -> bool:
        """Whether the gradients may hold work that has not been handed over."""
        return self._unreduced or self._uncounted > 0

    @property
    def coming(self) -> Weighting | None:
        """For the reduction that a backward pass would end in."""
        return None if self.deferring or self._count is None else self._weighting()

    def begin_batch(self, samples: int, source: Source) -> None:
        self.require_right_weight()
        self._count = self._uncounted = samples
        self._source = source
        self._forward = self._first_step = None
        self._forward_sizes.clear()
        self._stepped.clear()
        self._last_weight = 0

    def may_count(self, tokens: int) -> bool:
        """Whether the newest count could be that of a batch with so many tokens."""
        return (self._count or 0) <= tokens

    def note_forward(self, samples: int) -> None:
        self._forward = samples

    def carry(self, earlier: Weighting) -> None:
        """The gradients hold this member's own earlier batches, which the next reduction is to cover too."""
        self._samples += earlier.samples
        self._weight += earlier.weight
        self._unreduced = True

    def put_off(self) -> None:
        """Where a round is one step, and ends before the script's own: its batches go into the next round's step."""
        self.trainer.discard_batches("its batches ran out before its optimizer stepped, so they wait for the next step")
        self.carry(Weighting(self._reduced_samples, self._reduced_samples))

    def unreduced(self) -> Weighting | None:
        """The batches that are only in this member's gradients."""
        return Weighting(self._samples, self._weight) if self._unreduced else self.leftover

    def defer(self) -> None:
        self._take_batch()
        self._unreduced = True

    def reduce(self, weight: int | None = None) -> None:
        """`weight` is the number of samples that the gradient is a mean over, if that is not their count."""
        if self.over:
            raise InputError(
                "a gradient came after the optimizer's step; the uplink syncs gradients, so a round is one step"
            )
        self._take_batch()
        weighting = self._weighting()
        if weight is not None:
            weighting = Weighting(weight if self.one_only else weighting.samples, weight)
        self._last_weight = weighting.weight
        self._samples = self._weight = 0
        self._unreduced, self.leftover = False, None
        self._reduced_samples += weighting.samples
        self.reductions += 1
        self.may_step = self._model.reduce(self.trainer, weighting)
        if self.may_step and self._first_step is None:
            self._first_step = self.trainer.last_step()

    def note_step(self, optimizer: object) -> None:
        """Refuses a further step on one count, if the members' weights in it may not be those of their batches."""
        repeats = id(optimizer) in self._stepped
        self._stepped.add(id(optimizer))
        if not repeats or self._source == "batches" or self._first_step is None or not self.may_step:
            return
        size = self._forward_sizes[-1] if self._forward_sizes else None
        step = self.trainer.last_step()
        all_weigh_alike = step.members == self._first_step.members and step.weight == step.members * self._last_weight
        if not (size == self._count or self._weighs_by(size) or all_weigh_alike):
            raise InputError(
                f"several steps follow one count of samples, so their batches cannot be weighted; {_ASK_FOR_COUNTS}"
            )

    def require_right_weight(self) -> None:
        """Refuses a count that was taken for that of many batches, and has turned out to be that of one."""
        step = self._first_step
        if step is None or len(self._forward_sizes) != 1 or not self._weighs_by(size := self._forward_sizes[0]):
            return
        if size != self._count and (size or 0) * step.samples != (self._count or 0) * step.weight:
            raise InputError(
                f"rnd.samples was set to {self._count}, and the model was given one batch of {size}, so it is unclear "
                "which is the gradient's weight; write `rnd.samples += n` before each backward"
            )

    def _weighs_by(self, forward_size: int | None) -> bool:
        return self._source == "assigned" and forward_size is not None and 0 < forward_size <= (self._count or 0)

    # Gradients that were reduced before are the same on all members, so a further mean leaves that part as it is.
    def _weighting(self) -> Weighting:
        newest = self._forward if self._forward and self._weighs_by(self._forward) else self._uncounted
        accumulated = self.one_only and self.reductions > 0 and self._source == "batches"
        return Weighting(self._samples + self._uncounted, self._weight + newest or self._last_weight, accumulated)

    def _take_batch(self) -> None:
        if self._count is None:
            raise InputError(f"a gradient came before any samples; {_ASK_FOR_COUNTS}")
        if self._uncounted or self._forward is not None or self._stepped:
            self._forward_sizes.append(self._forward)
        self._weight += self._forward if self._forward and self._weighs_by(self._forward) else self._uncounted
        self._samples += self._uncounted
        self._uncounted, self._forward = 0, None
