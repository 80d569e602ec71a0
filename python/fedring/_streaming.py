"""Tells `_core` where a script's steps end, in a round of a job that streams.

`_core` sends a fragment, or mixes one in, after certain steps. A step ends in one of three ways:
- `rnd.batches` ends one after each batch.
- A loop that counts its samples itself ends one with each step of its PyTorch optimizer.
- A framework, or a loop over plain arrays, calls `rnd.end_step`.
"""

from __future__ import annotations

from fedring._core import Trainer
from fedring._errors import InputError
from fedring._model import Model


class Stream:
    def __init__(self, trainer: Trainer, model: Model, steps: int) -> None:
        self._trainer = trainer
        self._model = model
        self._steps = steps
        self._batches = 0
        self._loader: object = None
        self._uncounted_steps = 0
        self.follows_optimizer = True
        self.is_unread = False
        """Whether the weights may have been mixed since the script last read `rnd.weights`."""

    def batches_left(self, loader: object, batches_in_round: int | None) -> int:
        self.follows_optimizer = False
        if batches_in_round is not None and (batches_in_round == 0 or batches_in_round % self._steps):
            raise InputError(
                f"rnd.batches is asked for {batches_in_round} batches, and the job streams rounds of {self._steps} "
                "steps; leave `steps` out, or give a multiple to accumulate gradients"
            )
        left = max((batches_in_round or self._steps) - self._batches, 0)
        if not left and loader is not self._loader:
            raise InputError(
                f"the job streams, and another loader has used up the round's {self._steps} steps; give rnd.batches "
                "one loader that mixes the data, such as one over a ConcatDataset"
            )
        self._loader = loader
        return left

    def ends_step_with_batch(self, batches_in_round: int | None) -> bool:
        self._batches += 1
        return self._batches % ((batches_in_round or self._steps) // self._steps) == 0

    def steps_ended_by_optimizer(self, has_samples: bool) -> int:
        """A fragment's weight is its samples, so the steps wait for a script that counts after it steps."""
        self._uncounted_steps += self.follows_optimizer
        steps = self._uncounted_steps if has_samples else 0
        self._uncounted_steps -= steps
        return steps

    def end_step(self) -> bool:
        if not self._trainer.syncs_after_step():
            return self._trainer.end_step(None)
        self.is_unread = True
        with self._model.syncing():
            self._trainer.use_stream(self._model.stream())
            return self._trainer.end_step(self._model.values())

    def require_read(self) -> None:
        if self.is_unread:
            raise InputError(
                "these weights are from before the job mixed a fragment in, as the job streams; read rnd.weights "
                "before each step, and assign to it after each step"
            )
