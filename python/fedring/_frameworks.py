"""What the modules for frameworks share. A framework owns the loop, so its callbacks step through the rounds."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from fedring import _core, _place
from fedring._errors import InputError, RunError
from fedring._round import Round
from fedring._run import Run

ALL_SITES_STOP = "all sites train until the job ends, and `best.patience` or `fedring stop` ends it early"


class Rounds:
    """The loop over a run's rounds, one call at a time."""

    def __init__(self, run: Run, total: int) -> None:
        if run.pushes_gradients:
            raise InputError(
                "the job's uplink syncs gradients, so the aggregator would replace the trainer's optimizer and "
                'schedule; give the uplink "sync": "weights"'
            )
        self.run = run
        self.total = total
        """The rounds that the schedule spans."""
        self.current: Round | None = None
        """None before the first round, and after the last."""
        self._rounds = run.rounds()

    @property
    def under_way(self) -> Round:
        assert self.current
        return self.current

    def advance(self) -> Round | None:
        """Commit the current round, and wait for the next. The model then holds the global weights."""
        self.current = None
        self.current = next(self._rounds, None)
        if self.current and self.current.number > self.total:
            raise RunError(
                f"the aggregator has begun round {self.current.number}, and the schedule ends with the "
                f"{self.total} rounds that the job had at first; start this trainer again"
            )
        if self.current:
            self.current._end_steps_explicitly()
        return self.current

    def leave(self, error: BaseException) -> None:
        """Leave the job without committing the current round."""
        self.current = None
        self.run.leave(f"its script raised {type(error).__name__}")
        self._rounds.close()


class Counters:
    """Numbers to pass to `join` as `state`. They are saved with the schedulers, and a joiner takes both from a peer."""

    def state_dict(self) -> dict[str, int]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, int]) -> None:
        vars(self).update(state)


def _place_in(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key in _place.KEYS}


def rounds_to_schedule(options: Mapping[str, Any]) -> int:
    """A job of 0 rounds only evaluates, and a framework needs a schedule even for that."""
    return max(_place.total_rounds(**_place_in(options)), 1)


def steps_in_round(steps: object, options: Mapping[str, Any]) -> int | None:
    """Return the script's `steps`, or else those of a job that streams. None stands for an epoch."""
    if steps is not None and (type(steps) is not int or steps <= 0):
        raise InputError(f"steps is {steps!r}; expected a whole number above 0, or None for an epoch")
    streamed = _core.streaming_steps_of(_place.place_of(_place_in(options)))
    if streamed and steps not in (None, streamed):
        raise InputError(f"steps is {steps}, and the job streams rounds of {streamed} steps; make them the same")
    return streamed or steps


def refusal(setting: str, reason: str) -> InputError:
    return InputError(f"{setting} cannot be used in a federated job: {reason}")


def repeat_step(step: Callable[[], object], times: int) -> None:
    """Call a scheduler's step for each of the steps that the trainer has missed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of a scheduler that steps before its optimizer has.
        for _ in range(times):
            step()


class _Intercepted:
    def __init__(self, holder: object, method: str, wrapper: Callable[..., Any]) -> None:
        self._place = (holder, method)
        self._call = functools.partial(wrapper, getattr(holder, method))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[object, str]]:
        """A copy of the holder, such as a module's moving average, gets its plain method."""
        return getattr, self._place


def intercept(holder: object, method: str, wrapper: Callable[..., Any]) -> None:
    """Have calls of one object's method go to `wrapper`, with the method itself as the first argument."""
    setattr(holder, method, _Intercepted(holder, method, wrapper))
