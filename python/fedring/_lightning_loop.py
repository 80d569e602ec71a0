"""Moves Lightning's fit loop to another epoch and step, and has it validate. Lightning has no public calls for either.

A *step* is a batch after which the gradients are not accumulated further.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from fedring._frameworks import intercept, repeat_step


def _set_counts(tracker: Any, count: int) -> None:
    """Set those of `ready`, `started`, `processed` and `completed` that one of Lightning's trackers has."""
    tracker.reset()
    for name in vars(tracker):
        setattr(tracker, name, count)


def steps_in_epoch_of(trainer: Trainer) -> int | None:
    batches = trainer.num_training_batches
    return None if math.isinf(batches) else math.ceil(batches / trainer.accumulate_grad_batches)


class FitLoop:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer: Any = trainer
        callbacks: list[object] = self._trainer.callbacks  # type: ignore[attr-defined]
        self._fit: Any = trainer.fit_loop
        self._epoch: Any = trainer.fit_loop.epoch_loop
        self.place: dict[str, Any] = {"epoch": 0, "batch": 0, "step": 0, "generator": None}
        """Where the next batch is, and PyTorch's generator as its epoch began. To be saved with each round."""
        self._actual = (0, 0)  # The epoch and the batch that the loader gives next. A restart replaces only `place`.
        self._is_ending_epoch = False
        self._must_seek = False
        self._has_read = False  # Whether any batch has been taken from the loader.
        own = [each for each in callbacks if not type(each).__module__.startswith("lightning.")]
        self.has_epoch_end_hook = any(is_overridden("on_train_epoch_end", e) for e in (trainer.lightning_module, *own))
        """Whether the script has a hook that may read the metrics of an epoch's last validation."""
        intercept(self._epoch, "on_run_start", self._begin_epoch)
        intercept(self._epoch, "advance", self._run_batch)

    @property
    def is_accumulating(self) -> bool:
        return bool(self._epoch._should_accumulate())

    @property
    def is_last_batch(self) -> bool:
        return bool(self._epoch._num_ready_batches_reached())

    def note_epoch_end(self) -> None:
        self._is_ending_epoch = True
        self._move(self._actual[0] + 1, 0)

    def end_epoch(self) -> None:
        self._epoch.batch_progress.is_last_batch = True

    def stop(self) -> None:
        self._trainer.should_stop = True

    def skip_validation(self) -> None:
        self._epoch._skip_next_val = True

    def validate(self) -> list[dict[str, float]]:
        logger = self._trainer._logger_connector
        first_batch, hook = logger._first_loop_iter, self._trainer.lightning_module._current_fx_name
        self._trainer.validating = True
        results: list[dict[str, float]] = self._epoch.val_loop.run()
        self._trainer.training = True
        logger._first_loop_iter, self._trainer.lightning_module._current_fx_name = first_batch, hook
        return results

    def go_to(self, epoch: int, steps_within: int, step: int) -> None:
        """Have the loop go on after that many steps of that epoch, and count `step` steps in all."""
        batch = steps_within * self._trainer.accumulate_grad_batches
        self.place["step"] = self._epoch._batches_that_stepped = step
        if epoch != self.place["epoch"] or not batch:
            self.place["generator"] = None
        if (epoch, batch) != self._actual:
            for tracker in (self._fit.epoch_progress.total, self._fit.epoch_progress.current):
                is_under_way = not self._is_ending_epoch and self._actual[1] > 0
                _set_counts(tracker, epoch)
                tracker.ready = tracker.started = epoch + is_under_way
                tracker.completed -= self._is_ending_epoch  # The loop is about to count the epoch that is ending.
            self._must_seek = batch > 0 or self._actual[1] > 0 or epoch == 0
        self._move(epoch, batch)

    def set_global_step(self, step: int) -> None:
        if self._trainer.lightning_module.automatic_optimization:
            _set_counts(self._epoch.automatic_optimization.optim_progress.optimizer.step.total, self.place["step"])
        else:
            _set_counts(self._epoch.manual_optimization.optim_step_progress.total, step)

    def advance_schedulers(self, start: tuple[int, int], end: tuple[int, int]) -> bool:
        """Step the schedulers as the loop would have, from one (epoch, step) to another. Return whether it could.

        Under manual optimization, a scheduler goes on at the pace that it has had. That needs some steps to go by.
        """
        module = self._trainer.lightning_module
        if not module.automatic_optimization and start[1] == 0:
            return False
        for config in (each for each in self._trainer.lr_scheduler_configs if not each.reduce_on_plateau):
            if module.automatic_optimization:
                first, last = (each[config.interval == "step"] // config.frequency for each in (start, end))
                repeat_step(functools.partial(module.lr_scheduler_step, config.scheduler, None), last - first)
            else:
                taken = getattr(config.scheduler, "last_epoch", 0)
                repeat_step(config.scheduler.step, round(taken * end[1] / start[1]) - taken)
        return True

    def _move(self, epoch: int, batch: int) -> None:
        self.place["epoch"], self.place["batch"] = self._actual = epoch, batch

    def _begin_epoch(self, on_run_start: Callable[[Any], None], fetcher: Any) -> None:
        self._is_ending_epoch = False
        if self._must_seek:
            with torch.random.fork_rng(devices=[]):
                return on_run_start(fetcher)
        self.place["generator"] = torch.get_rng_state()
        on_run_start(fetcher)

    def _run_batch(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        if self._must_seek:
            self._seek(fetcher)
        self._has_read = True
        advance(fetcher)
        self._move(self._actual[0], self._actual[1] + 1)

    def _seek(self, fetcher: Any) -> None:
        """Begin the epoch's pass again with the generator that shuffled it, and skip the batches that were taken."""
        self._must_seek = False
        epoch, batch = self._actual
        for loader in self._fit._combined_loader.flattened:
            _set_sampler_epoch(loader, epoch)
        with torch.random.fork_rng(devices=[], enabled=batch > 0):
            if epoch == 0 and self._has_read:  # Lightning begins the first pass before the epoch does.
                with torch.random.fork_rng(devices=[]):
                    iter(fetcher)
            if self.place["generator"] is not None:
                torch.set_rng_state(self.place["generator"])
            self.place["generator"] = torch.get_rng_state()
            if epoch > 0:
                iter(fetcher)
            for _ in range(batch):
                next(fetcher)
        _set_counts(self._epoch.batch_progress.current, batch)
