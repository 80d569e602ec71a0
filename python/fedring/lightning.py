"""Federates a `Trainer` of PyTorch Lightning 2.

import fedring.lightning

fedring.lightning.federate(trainer)
trainer.fit(model, loader)
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.data import extract_batch_size

from fedring._errors import InputError
from fedring._frameworks import ALL_SITES_STOP, Counters, Rounds, intercept, refusal, rounds_to_schedule, steps_in_round
from fedring._lightning_loop import FitLoop, steps_in_epoch_of
from fedring._run import join

_REFUSED_CALLBACKS = {
    "EarlyStopping": ALL_SITES_STOP,
    "Timer": ALL_SITES_STOP,
    "StochasticWeightAveraging": "it would replace the global model by one site's average",
    "WeightAveraging": "it would replace the global model by one site's average",
    "BatchSizeFinder": "it would train in the middle of a round; run it beforehand",
    "LearningRateFinder": "it would train in the middle of a round; run it beforehand",
}


def federate(
    trainer: Trainer, steps: int | None = None, *, count: Callable[[Any], SupportsIndex] | None = None, **options: Any
) -> None:
    """Make the next `trainer.fit` this trainer's part in a job. Afterwards the module holds the final global weights.

    The job's rounds decide how long the trainer runs, whatever `max_epochs` and `max_steps` were, and one schedule
    spans all rounds. If the module has a validation loop, that loop evaluates each global model.

    steps: the steps in a round. A step is a batch, or the batches that are accumulated, however many optimizers there
        are. By default a round is an epoch, or the steps of a job that streams.
    count: a function that returns the number of samples in a batch, as for `Round.batches`.
    options: the keyword arguments of `fedring.join`.
    """
    rounds = rounds_to_schedule(options)  # From here on, an InputError ends the script with status 2.
    steps = steps_in_round(steps, options)
    if not isinstance(trainer, Trainer):
        raise InputError(f"the trainer is a {type(trainer).__qualname__}; expected a lightning.pytorch.Trainer")
    if any(isinstance(each, _Federation) for each in trainer.callbacks):  # type: ignore[attr-defined]
        raise InputError("this trainer is federated already")
    if trainer.fast_dev_run:  # type: ignore[attr-defined]
        raise refusal("fast_dev_run", ALL_SITES_STOP)
    loop = trainer.fit_loop
    loop.max_epochs, loop.epoch_loop.max_steps = (rounds, -1) if steps is None else (-1, rounds * steps)
    loop.min_epochs = loop.epoch_loop.min_steps = None
    trainer.callbacks.append(_Federation(rounds, steps, count, options))  # type: ignore[attr-defined]


def _after_counting_epochs(setup_optimizers: Callable[[Trainer], None], trainer: Trainer) -> None:
    """Set `max_epochs` to the epochs that the job's steps make, since a schedule may be sized by it."""
    trainer.fit_loop.setup_data()
    if steps := steps_in_epoch_of(trainer):
        trainer.fit_loop.max_epochs = math.ceil(trainer.max_steps / steps)
    setup_optimizers(trainer)


class _Schedule(Counters):
    """Where the schedulers are."""

    def __init__(self) -> None:
        self.step = self.epoch = 0
        self.global_step = 0
        self.first_step = 0
        """The step at which the epoch began."""
        self.steps_in_epoch = 0
        """Those of the last whole epoch."""


class _Federation(Callback):
    """Ends a round after each epoch, or after every so many steps.

    The round's number decides the trainer's epoch and step. So a trainer that was restarted, or has missed a round,
    jumps there.
    """

    def __init__(
        self, total: int, steps: int | None, count: Callable[[Any], SupportsIndex] | None, options: dict[str, Any]
    ) -> None:
        self._total = total
        self._steps = steps
        self._count = count
        self._options = options
        self._rounds: Rounds | None = None
        self._schedule = _Schedule()
        self._accumulating = contextlib.ExitStack()
        self._evaluated = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if self._rounds:
            raise InputError("one call of fit runs all of the job's rounds")
        for kind in (kind for each in trainer.callbacks for kind in type(each).__mro__):  # type: ignore[attr-defined]
            if kind.__name__ in _REFUSED_CALLBACKS:
                raise refusal(
                    "max_time" if kind.__name__ == "Timer" else kind.__name__, _REFUSED_CALLBACKS[kind.__name__]
                )
        if "DeepSpeed" in type(trainer.strategy).__name__:
            raise refusal("DeepSpeedStrategy", "its optimizer would overwrite each global model; use FSDP2 or DDP")
        if self._steps is not None:
            intercept(trainer.strategy, "setup_optimizers", _after_counting_epochs)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path:
            raise refusal("ckpt_path", "a trainer that is started again resumes from the job by itself")
        self._trainer, self._loop = trainer, FitLoop(trainer)
        options, configs = dict(self._options), trainer.lr_scheduler_configs
        if trainer.enable_validation:
            options.setdefault("evaluate", self._evaluate)
        options["state"] = [*(each.scheduler for each in configs), self._schedule, *options.get("state", ())]
        options["local_state"] = [self._loop.place, {"of the script": options.get("local_state")}]
        self._rounds = Rounds(join(pl_module, trainer.optimizers, **options), self._total)
        if self._rounds.run.syncs_gradients and any(each.reduce_on_plateau for each in configs):
            raise refusal("ReduceLROnPlateau", "a ring that syncs gradients needs one learning rate")
        if not pl_module.automatic_optimization:
            trainer.fit_loop.epoch_loop.max_steps = -1  # It would count each optimizer's steps.
        intercept(trainer.fit_loop.epoch_loop, "on_advance_end", self._after_batch)
        # The module's own hook may step its schedulers, and a ModelCheckpoint comes after the round has ended.
        intercept(pl_module, "on_train_epoch_end", self._after_epoch)
        self._begin_round()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        del pl_module.on_train_epoch_end
        if self._rounds and self._rounds.current:
            raise refusal("trainer.should_stop", ALL_SITES_STOP)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._rounds:
            self._rounds.leave(exception)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        assert self._rounds
        rnd = self._rounds.under_way
        if not list(rnd.batches([batch], self._count)):
            rnd.samples += 0  # The round is no longer wanted.
        if pl_module.automatic_optimization and self._loop.is_accumulating:
            self._accumulating.enter_context(rnd.no_sync())

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        assert self._rounds
        self._accumulating.close()
        if isinstance(outputs, Mapping) and isinstance(loss := outputs.get("loss"), torch.Tensor):
            self._rounds.under_way.report(loss=loss.mean() * trainer.accumulate_grad_batches)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any
    ) -> None:
        self._evaluated += int((self._count or extract_batch_size)(batch))

    def _is_round_over(self) -> bool:
        assert self._rounds
        is_whole = self._loop.is_last_batch if self._steps is None else self._loop.place["step"] % self._steps == 0
        return is_whole or not self._rounds.under_way.wanted

    def _after_batch(self, on_advance_end: Callable[..., None], *args: Any) -> None:
        loop, schedule = self._loop, self._schedule
        if loop.is_accumulating:
            return on_advance_end(*args)
        loop.place["step"] += 1
        schedule.step += 1
        schedule.global_step = self._trainer.global_step
        if loop.is_last_batch:
            schedule.epoch += 1
            schedule.steps_in_epoch, schedule.first_step = schedule.step - schedule.first_step, schedule.step
        assert self._rounds
        self._rounds.under_way.end_step()
        is_over = self._is_round_over()
        if is_over and "evaluate" not in self._options and not loop.has_epoch_end_hook:
            loop.skip_validation()  # Nothing reads its metrics before the global model's replace them.
        on_advance_end(*args)
        if is_over and self._steps is None:
            loop.end_epoch()
        elif is_over and not loop.is_last_batch:
            self._begin_round()

    def _after_epoch(self, on_train_epoch_end: Callable[[], None]) -> None:
        on_train_epoch_end()
        assert self._rounds
        self._loop.note_epoch_end()
        if self._rounds.current and (self._steps is None or self._is_round_over()):
            self._begin_round()
        if self._rounds.current and self._loop.place["epoch"] == self._trainer.max_epochs:
            self._trainer.fit_loop.max_epochs = -1  # The later epochs have had fewer steps than the first.

    def _begin_round(self) -> None:
        assert self._rounds
        if self._trainer.should_stop:
            raise refusal("trainer.should_stop", ALL_SITES_STOP)
        loop, schedule, rnd = self._loop, self._schedule, self._rounds.advance()
        if rnd is None:
            return loop.stop()
        if self._steps is None:
            epoch, steps_in_epoch = rnd.number - 1, schedule.steps_in_epoch or steps_in_epoch_of(self._trainer) or 0
            step = schedule.first_step + (epoch - schedule.epoch) * steps_in_epoch
            loop.go_to(epoch, 0, step)
        else:
            step = (rnd.number - 1) * self._steps
            own = (loop.place["epoch"], math.ceil(loop.place["batch"] / self._trainer.accumulate_grad_batches))
            steps_in_epoch = 0 if step == loop.place["step"] else steps_in_epoch_of(self._trainer) or 0
            epoch, within = divmod(step, steps_in_epoch) if steps_in_epoch else own
            loop.go_to(epoch, within, step)
        if step > schedule.step or epoch > schedule.epoch:
            if not loop.advance_schedulers((schedule.epoch, schedule.step), (epoch, step)):
                return
            schedule.global_step = round(schedule.global_step * step / schedule.step) if schedule.step else step
            schedule.epoch, schedule.step, schedule.first_step = epoch, step, step
        loop.set_global_step(schedule.global_step)

    def _evaluate(self, _model: LightningModule) -> dict[str, float]:
        self._evaluated = 0
        metrics = {name: value for each in self._loop.validate() for name, value in each.items()}
        return {**metrics, "samples": self._evaluated}
