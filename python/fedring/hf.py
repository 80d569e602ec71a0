"""Federates a `Trainer` of Hugging Face transformers 5, or any subclass of it.

import fedring.hf

fedring.hf.federate(trainer, steps=50)
trainer.train()
"""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex

import numpy
import torch
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import has_length

from fedring._errors import InputError
from fedring._frameworks import (
    ALL_SITES_STOP,
    Counters,
    Rounds,
    intercept,
    refusal,
    repeat_step,
    rounds_to_schedule,
    steps_in_round,
)
from fedring._run import join
from fedring.metrics import Pooled

_NOT_METRICS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time", "num_tokens")


def federate(
    trainer: Trainer,
    steps: int | None = None,
    *,
    count: Callable[[Mapping[str, Any]], SupportsIndex] | None = None,
    **options: Any,
) -> None:
    """Make the next `trainer.train()` this trainer's part in a job. Afterwards the model holds the final weights.

    The job's rounds decide how long the trainer runs, whatever `max_steps` and `num_train_epochs` were, and one
    schedule spans all rounds. If the trainer has an `eval_dataset`, it evaluates each global model.

    steps: the optimizer steps in a round. By default a round is an epoch, or the steps of a job that streams.
    count: a function that returns the number of samples in a batch. By default that is the number of sequences.
    options: the keyword arguments of `fedring.join`.
    """
    rounds = rounds_to_schedule(options)  # From here on, an InputError ends the script with status 2.
    steps = steps_in_round(steps, options)
    _require_suitable(trainer)
    trainer.args.max_steps = -1 if steps is None else rounds * steps
    trainer.args.num_train_epochs = rounds
    _Federation(trainer, rounds, count or _sequences_in, options)


def _require_suitable(trainer: Trainer) -> None:
    if not hasattr(trainer, "_run_epoch"):
        raise InputError("fedring.hf needs a Trainer of transformers 5; upgrade that package")
    if any(isinstance(each, _Federation) for each in trainer.callback_handler.callbacks):
        raise InputError("this trainer is federated already")
    if any(isinstance(each, EarlyStoppingCallback) for each in trainer.callback_handler.callbacks):
        raise refusal("EarlyStoppingCallback", ALL_SITES_STOP)
    if trainer.args.load_best_model_at_end:
        raise refusal("load_best_model_at_end", "it would replace the global model by one site's own")
    if trainer.args.auto_find_batch_size:
        raise refusal("auto_find_batch_size", "it would start one site's training again in the middle of a round")
    if "schedule_free" in trainer.args.optim:
        raise refusal("a schedule-free optimizer", "it moves the weights towards one site's own in each evaluation")
    if trainer.args.deepspeed:
        raise refusal("deepspeed", "its optimizer would overwrite each global model; use FSDP2 or DDP")


def _sequences_in(batch: Mapping[str, Any]) -> int:
    rows = find_batch_size(batch)  # type: ignore[no-untyped-call]
    if rows is None:
        raise InputError("a batch has no tensor, so its samples cannot be counted; pass federate a `count`")
    is_packed = rows == 1 and "position_ids" in batch and "attention_mask" not in batch
    return max(int((batch["position_ids"] == 0).sum()), 1) if is_packed else int(rows)


class _Schedule(Counters):
    def __init__(self) -> None:
        self.step = 0
        """The step at which the scheduler is."""


class _Federation(TrainerCallback):
    """Ends a round after every so many steps.

    The round's number decides the trainer's step, and the step decides its place in the data. So a trainer that was
    restarted, or has missed a round, *jumps*: it breaks its epoch off, and begins again as from a checkpoint.
    """

    def __init__(
        self, trainer: Trainer, total: int, count: Callable[[Any], SupportsIndex], options: dict[str, Any]
    ) -> None:
        self._trainer: Any = trainer
        self._total = total
        self._count = count
        self._options = options
        self._rounds: Rounds | None = None
        self._schedule = _Schedule()
        self._place = {"epoch": 0, "step": 0}  # Of the next batch. A loader without a length needs it after a restart.
        self._has_jumped = False
        self._loss: torch.Tensor | float = 0.0  # Of the step under way.
        self._evaluated = 0
        self._pooled: dict[str, Pooled] = {}
        self._evaluated_step: int | None = None  # The step at which a global model was last evaluated.
        self._restore_generators: Callable[[], None] = lambda: None
        intercept(trainer, "train", self._train)
        intercept(trainer, "_run_epoch", self._run_epochs)
        intercept(trainer, "training_step", self._training_step)
        intercept(trainer, "evaluation_loop", self._evaluation_loop)
        intercept(trainer, "_load_rng_state", lambda *_: self._restore_generators())
        trainer.add_callback(self)

    def _train(self, train: Callable[..., Any], resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if resume_from_checkpoint:
            raise refusal("resume_from_checkpoint", "a trainer that is started again resumes from the job by itself")
        if self._rounds:
            raise InputError("one call of train() runs all of the job's rounds")
        self._trainer.remove_callback(self)
        self._trainer.add_callback(self)  # The other callbacks see a round's last step before it is committed.
        try:
            return train(None, *args, **kwargs)
        except BaseException as error:
            if self._rounds:
                self._rounds.leave(error)
            raise

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        trainer, options = self._trainer, dict(self._options)
        if trainer.eval_dataset is not None:
            options.setdefault("evaluate", self._evaluate)
        options["state"] = [trainer.lr_scheduler, self._schedule, *options.get("state", ())]
        options["local_state"] = [self._place, {"of the script": options.get("local_state")}]
        self._rounds = Rounds(join(trainer.model, trainer.optimizer, **options), self._total)
        if self._rounds.run.syncs_gradients and self._steps_by_metric:
            raise refusal(type(trainer.lr_scheduler).__name__, "a ring that syncs gradients needs one learning rate")
        self._begin_round(self._rounds)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        state, rounds = self._trainer.state, self._rounds
        assert rounds
        self._schedule.step = state.global_step
        self._place["step"] += 1
        rounds.under_way.report(loss=self._loss)
        self._loss = 0.0
        rounds.under_way.end_step()
        if self._trainer.control.should_training_stop and state.global_step < state.max_steps:
            raise refusal("a callback that stops training", ALL_SITES_STOP)
        if state.global_step % self._steps_in_round == 0 or not rounds.under_way.wanted:
            self._begin_round(rounds)

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self._skip_repeated_evaluation()

    def _skip_repeated_evaluation(self) -> None:
        """The trainer's own evaluation of a global model is needed only if the trainer acts on a metric."""
        trainer = self._trainer
        if self._evaluated_step == trainer.state.global_step and trainer.args.metric_for_best_model is None:
            trainer.control.should_evaluate = False

    @property
    def _steps_in_round(self) -> int:
        return int(self._trainer.state.max_steps // self._total)

    @property
    def _steps_by_metric(self) -> bool:
        return type(self._trainer.lr_scheduler).__name__ in ("ReduceLROnPlateau", "GreedyLR")

    def _begin_round(self, rounds: Rounds) -> None:
        trainer, rnd = self._trainer, rounds.advance()
        trainer.control.should_training_stop = rnd is None
        if rnd is None:
            return
        step = (rnd.number - 1) * self._steps_in_round
        if not self._steps_by_metric:
            repeat_step(trainer.lr_scheduler.step, step - self._schedule.step)
        self._schedule.step = step
        if skipped := step - trainer.state.global_step:
            trainer.state.global_step = step
            trainer._globalstep_last_logged += skipped  # The logged loss is a mean over the steps that were taken.
            trainer._initial_global_step += skipped
            self._has_jumped = trainer.control.should_epoch_stop = True

    def _run_epochs(self, run_epoch: Callable[..., None], **arguments: Any) -> None:
        """Run all epochs. After a jump back, the trainer's own loop would have too few of them left."""
        trainer, place, rounds = self._trainer, self._place, self._rounds
        assert rounds
        while rounds.current:
            if self._has_jumped and has_length(arguments["train_dataloader"]):
                steps_in_epoch = arguments["num_update_steps_per_epoch"]
                place["epoch"], place["step"] = divmod(trainer.state.global_step, steps_in_epoch)
            self._restore_generators = _saved_generators()  # Skipping batches must not use random numbers up.
            resumed = {
                "epoch": place["epoch"],
                "epochs_trained": place["epoch"],
                "steps_trained_in_current_epoch": place["step"] * trainer.args.gradient_accumulation_steps,
                "resume_from_checkpoint": "the job" if self._has_jumped else None,
            }
            self._has_jumped = trainer.control.should_epoch_stop = False
            run_epoch(**arguments | resumed)
            if not rounds.current:
                return
            if trainer.control.should_training_stop:
                raise refusal("a callback that stops training, or an empty dataset,", ALL_SITES_STOP)
            if not self._has_jumped:
                place["epoch"], place["step"] = place["epoch"] + 1, 0
            trainer.control = trainer.callback_handler.on_epoch_begin(trainer.args, trainer.state, trainer.control)

    def _training_step(self, step: Callable[..., Any], model: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        assert self._rounds
        rnd = self._rounds.under_way
        rnd.samples += int(self._count(batch))
        with contextlib.nullcontext() if self._trainer.accelerator.sync_gradients else rnd.no_sync():
            loss = step(model, batch, *args, **kwargs)
        self._loss += loss  # The trainer has divided it, so that a step's losses add up to their mean.
        return loss

    def _evaluation_loop(self, loop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        output = loop(*args, **kwargs)
        self._evaluated += output.num_samples
        # The trainer would log these, and cannot save its log with them.
        pooled = [name for name, value in output.metrics.items() if isinstance(value, Pooled)]
        self._pooled |= {name: output.metrics.pop(name) for name in pooled}
        return output

    def _evaluate(self, _model: torch.nn.Module) -> dict[str, float | Pooled]:
        trainer, self._evaluated, self._pooled = self._trainer, 0, {}
        control = copy.copy(trainer.control)
        found = trainer.evaluate() | self._pooled
        # An evaluation clears what is due after this step.
        trainer.control.should_log, trainer.control.should_evaluate = control.should_log, control.should_evaluate
        self._evaluated_step = trainer.state.global_step
        self._skip_repeated_evaluation()
        # Each rank of a process group has the results of all ranks.
        kinds = (int, float, Pooled) if trainer.is_world_process_zero() else (int, float)
        metrics = {
            name.removeprefix("eval_"): value
            for name, value in found.items()
            if name.startswith("eval_") and not name.endswith(_NOT_METRICS) and isinstance(value, kinds)
        }
        return {**metrics, "samples": self._evaluated if trainer.is_world_process_zero() else 0}


def _saved_generators() -> Callable[[], None]:
    """Return a function that sets the generators that a loader may use back to where they are now."""
    python, arrays, tensors = random.getstate(), numpy.random.get_state(), torch.get_rng_state()

    def restore() -> None:
        random.setstate(python)
        numpy.random.set_state(arrays)
        torch.set_rng_state(tensors)

    return restore
