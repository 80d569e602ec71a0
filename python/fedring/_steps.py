"""Works out how many samples each gradient stands for, in a round of a job that syncs gradients.

A *count* is a number of samples that the script announces, through `rnd.batches` or `rnd.samples`.
A *reduction* hands the gradients to `_core`. A ring replaces them with the members' weighted mean, and an uplink sends
them to the aggregator.
A *forward size* is the number of samples that the model was seen to receive in a forward pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fedring._core import StepTotals, Trainer
from fedring._errors import InputError

CountSource = Literal["batches", "added", "assigned"]
"""Where a count came from: `rnd.batches`, `rnd.samples += n`, or the round's first `rnd.samples = n`."""

_ASK_FOR_COUNTS = "loop over rnd.batches(loader), with a `count` if need be, or add to rnd.samples before each backward"


@dataclass(frozen=True)
class Weighting:
    samples: int
    """The samples in the gradient that no earlier reduction has counted."""
    weight: int
    """The gradient's weight in the ring's mean."""
    accumulated: bool = False
    """In a single-step round: whether the gradient also holds the batches of an earlier reduction."""


Reduce = Callable[[Trainer, Weighting], bool]
"""Hands a model's gradients to the trainer, and returns whether the script's optimizer should step."""


class Steps:
    """The counts and reductions of one round.

    A batch's samples are added to a step only once the batch has produced a gradient, so a skipped batch has no weight.

    An assigned count may be the total of the whole round. Each gradient is then weighted by its forward size, if the
    model can observe that size.
    """

    def __init__(self, trainer: Trainer, reduce: Reduce) -> None:
        self.trainer = trainer
        self._reduce = reduce
        self._count: int | None = None  # The newest count.
        self._source: CountSource = "batches"
        self._uncounted = 0  # The samples of the newest count that are in no gradient yet.
        self._forward: int | None = None  # The size of a forward pass that no backward pass has followed yet.
        self._forward_sizes: list[int | None] = []  # One for each backward pass since the newest count.
        self._samples = 0  # The samples in the gradients that are not reduced yet.
        self._weight = 0  # The weight of the gradients that are not reduced yet.
        self._last_weight = 0  # The weight of the last reduction since the newest count.
        self._first_step: StepTotals | None = None  # The ring's totals in the first reduction since the newest count.
        self._optimizers_stepped: set[int] = set()  # The ids of those that stepped since the newest count.
        self._unreduced = False
        self._reduced_samples = 0
        self.leftover: Weighting | None = None
        """The batches that the previous round left in the gradients. None once a backward pass has started."""
        self.count_to_send: int | None = None
        """If set, the next reduction counts as this many samples, since the true number is private."""
        self.reductions = 0
        self.deferring = False
        """Whether the script is inside `rnd.no_sync`."""
        self.may_step = True
        self.is_single_step: bool = trainer.pushes_gradients
        """Whether the round is a single step, which the aggregator takes. That is so if the uplink syncs gradients."""
        self.waits_for_step = False
        """In a single-step round: whether `rnd.batches` goes on yielding until the script steps its optimizer."""
        self.has_stepped = False
        """In a single-step round: whether the script has stepped its optimizer."""

    @property
    def accumulating(self) -> bool:
        return self._unreduced

    @property
    def wants_batch(self) -> bool:
        return (
            not self.is_single_step
            or self._count is None
            or self.accumulating
            or (self.waits_for_step and not self.has_stepped)
        )

    @property
    def wants_forward_size(self) -> bool:
        return self._source != "batches" and self._forward is None and not self.is_single_step

    @property
    def outstanding(self) -> bool:
        """Whether the gradients may hold work that has not been handed over."""
        return self._unreduced or self._uncounted > 0

    @property
    def next_weighting(self) -> Weighting | None:
        """The weighting of the reduction that a backward pass would end in now, or None if it would end in none."""
        return None if self.deferring or self._count is None else self._weighting()

    def begin_batch(self, samples: int, source: CountSource) -> None:
        self.require_right_weight()
        self._count = self._uncounted = samples
        self._source = source
        self._forward = self._first_step = None
        self._forward_sizes.clear()
        self._optimizers_stepped.clear()
        self._last_weight = 0

    def may_count(self, tokens: int) -> bool:
        """Whether the newest count could be a count of tokens, for a batch with `tokens` positions."""
        return (self._count or 0) <= tokens

    def note_forward(self, samples: int) -> None:
        self._forward = samples

    def carry(self, earlier: Weighting) -> None:
        """Include in the next reduction the earlier batches that this member's gradients still hold."""
        self._samples += earlier.samples
        self._weight += earlier.weight
        self._unreduced = True

    def postpone(self) -> None:
        """Move this round's batches to the next round, as a single-step round has ended before the optimizer's step."""
        self.trainer.discard_batches("its batches ran out before its optimizer stepped, so they wait for the next step")
        self.carry(Weighting(self._reduced_samples, self._reduced_samples))

    def unreduced(self) -> Weighting | None:
        """Return the batches that are in this member's gradients and have not been reduced, or None."""
        return Weighting(self._samples, self._weight) if self._unreduced else self.leftover

    def defer(self) -> None:
        """Note a backward pass whose gradient waits for a later reduction."""
        self._take_batch()
        self._unreduced = True

    def reduce(self, weight: int | None = None) -> None:
        """Reduce the gradients. `weight` is the number that their sum was divided by, if that is not the count."""
        if self.has_stepped:
            raise InputError(
                "a gradient came after the optimizer's step; the uplink syncs gradients, so a round is one step"
            )
        self._take_batch()
        weighting = self._weighting()
        if weight is not None:
            weighting = Weighting(weight if self.is_single_step else weighting.samples, weight)
        if self.count_to_send is not None:
            weighting, self.count_to_send = Weighting(self.count_to_send, weight or self.count_to_send), None
        self._last_weight = weighting.weight
        self._samples = self._weight = 0
        self._unreduced, self.leftover = False, None
        self._reduced_samples += weighting.samples
        self.reductions += 1
        self.may_step = self._reduce(self.trainer, weighting)
        if self.may_step and self._first_step is None:
            self._first_step = self.trainer.last_step()

    def note_step(self, optimizer: object) -> None:
        """Note an optimizer's step. Raise InputError if it is a further step on one count, and may be misweighted."""
        repeats = id(optimizer) in self._optimizers_stepped
        self._optimizers_stepped.add(id(optimizer))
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
        """Raise InputError if an assigned count was taken for a total of many batches, but only one batch followed.

        The error is raised only if weighting by the count would have given this member another share of the mean.
        """
        step = self._first_step
        if step is None or len(self._forward_sizes) != 1 or not self._weighs_by(size := self._forward_sizes[0]):
            return
        if size != self._count and (size or 0) * step.samples != (self._count or 0) * step.weight:
            raise InputError(
                f"rnd.samples was set to {self._count}, and the model was given one batch of {size}, so it is unclear "
                "which is the gradient's weight; write `rnd.samples += n` before each backward"
            )

    def _weighs_by(self, forward_size: int | None) -> bool:
        """Whether a gradient is weighted by `forward_size` instead of by the count."""
        return self._source == "assigned" and forward_size is not None and 0 < forward_size <= (self._count or 0)

    # Any part of the gradients that was reduced before is equal on all members, so a further mean does not change it.
    def _weighting(self) -> Weighting:
        newest = self._forward if self._forward and self._weighs_by(self._forward) else self._uncounted
        accumulated = self.is_single_step and self.reductions > 0 and self._source == "batches"
        return Weighting(self._samples + self._uncounted, self._weight + newest or self._last_weight, accumulated)

    def _take_batch(self) -> None:
        if self._count is None:
            raise InputError(f"a gradient came before any samples; {_ASK_FOR_COUNTS}")
        if self._uncounted or self._forward is not None or self._optimizers_stepped:
            self._forward_sizes.append(self._forward)
        self._weight += self._forward if self._forward and self._weighs_by(self._forward) else self._uncounted
        self._samples += self._uncounted
        self._uncounted, self._forward = 0, None
