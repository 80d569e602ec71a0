"""Joining a job, and the loop over its rounds."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

from fedring import _core, _process
from fedring._arrays import Arrays
from fedring._errors import InputError
from fedring._model import Choices
from fedring._round import Round, metric_values, sample_count
from fedring._state import ScriptState

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

    from fedring._core import Trainer
    from fedring._model import Model
    from fedring._snapshots import Stateful

UserModel = TypeVar("UserModel", bound="Module | Mapping[str, Any]")


class Run:
    """This process's part in a job. `join` makes it. As a context manager, it leaves the job at the block's end."""

    def __init__(self, trainer: Trainer, model: Model, state: ScriptState, evaluation: object) -> None:
        self.realm: str = trainer.realm
        self.index: int = trainer.index
        """This trainer's number in its realm, from 0."""
        self.syncs_gradients: bool = trainer.syncs_gradients
        self._trainer: Trainer | None = trainer
        self._model = model
        self._state = state
        self._evaluation = evaluation
        self._looped = False

    @property
    def proximal_mu(self) -> float:
        """FedProx's mu, or 0. A script that reads this, and gave `join` no optimizer, is to add the term itself."""
        return self._model.proximal_mu() if self._trainer else 0

    @property
    def weights(self) -> Any:
        """Like `Round.weights`. After the loop these are the final model's."""
        return self._model.weights()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.leave(f"its script raised {kind.__name__}" if kind else "its loop was ended by a break")

    def rounds(self) -> Iterator[Round]:
        """Ask to be admitted, and yield each round. Afterwards the model holds the final global weights.

        A `break` or an exception leaves the job without committing that round, and the others go on. If a
        variable holds this iterator, as with a progress bar, Python does not end it then; use `with run:`.
        If the job has ended before this trainer got any model, this raises SystemExit with status 0.
        """
        if self._looped:
            raise InputError("a run has one loop over its rounds; to take part again, call join again")
        self._looped = True
        trainer = self._trainer
        if trainer is None:
            return
        try:
            with _process.leaving_on_termination(trainer.leave):
                self._state.generators.find_in(sys._getframe(1))
                self._model.start()
                while (number := self._next_round(trainer)) is not None:
                    with Round(number, trainer, self._model, self._state.loaders)._open() as rnd:
                        yield rnd
                if self._trainer is not None and not trainer.has_global_model():
                    sys.exit(0)  # The rest of the script would take an untrained model for the job's result.
                self._model.finish()
        except BaseException as error:
            self._model.leave_early()
            if isinstance(error, Exception):
                self.leave(f"its script raised {type(error).__name__}")
            raise
        finally:
            self.leave("its loop was ended by a break or an exception")

    def _next_round(self, trainer: Trainer) -> int | None:
        trainer.use_stream(self._model.stream())
        return trainer.next_round(self._model.values())

    def leave(self, cause: str = "its script asked to") -> None:
        """Tell the others that this trainer is going, and end `rounds`. Any thread may call it."""
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.leave(cause)


def join(
    model: UserModel,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    *,
    state: Iterable[Stateful] = (),
    local_state: Iterable[object] = (),
    masters: Mapping[str, Tensor] | None = None,
    local: str | Iterable[str] = (),
    buffers: str | Iterable[str] = (),
    evaluate: Callable[[UserModel], Mapping[str, SupportsFloat]] | None = None,
    gradients: Mapping[str, Any] | None = None,
    job: str | os.PathLike[str] | None = None,
    realm: str | None = None,
    index: int | None = None,
    broker: str | None = None,
    listen: str | None = None,
    out: str | os.PathLike[str] | None = None,
    kit: str | os.PathLike[str] | None = None,
    proxy: str | None = None,
    advertise: str | None = None,
    broker_ca: str | os.PathLike[str] | None = None,
    insecure: bool = False,
) -> Run:
    """Check the job and the model. Nobody waits for this trainer before it loops over `Run.rounds`.

    model: a torch.nn.Module, or a mapping of names to arrays. It is updated in place.
    optimizer: one or several. A member that is behind takes over a ring-mate's state.
    state: whatever else has a `state_dict` that it should take over, such as a scheduler or a GradScaler.
    local_state: what this trainer alone is to have back after a restart: dicts, lists, arrays, objects with state.
    masters: by parameter name, the copies that the optimizer steps in place of the model's, if they are not found.
    local: tensors that never leave this process, and tables that never leave the realm, by name, module or pattern.
    buffers: likewise, tensors to average plainly although they are not buffers, such as a moving-average teacher.
    evaluate: is given each new global model, and returns mean metrics together with their "samples".
    gradients: for a mapping, the arrays that hold the gradients, in case the job syncs them.
    job, realm, index, broker, listen, out: by default from FEDRING_JOB and so on, which `fedring run` sets.
    kit, proxy, advertise, broker_ca, insecure: likewise, for a real site. They are fedring-trainer's flags.
    """
    _process.exit_with_2_on_bad_input()
    adapter = _adapt(model, optimizer, state, masters or {}, Choices(local, buffers), gradients)
    script_state = ScriptState(adapter.state, local_state)

    def evaluation() -> tuple[int, dict[str, float]]:
        assert evaluate is not None
        with adapter.evaluating() as evaluated:
            result = evaluate(evaluated)
        if not isinstance(result, Mapping) or "samples" not in result:
            raise InputError('evaluate must return a mapping with the metrics and their number of "samples"')
        metrics = dict(result)
        return sample_count(metrics.pop("samples"), 'the "samples" of evaluate'), metric_values(metrics)

    place = {"job": job, "realm": realm, "index": index, "broker": broker, "listen": listen, "out": out}
    access = {"kit": kit, "proxy": proxy, "advertise": advertise, "broker_ca": broker_ca, "insecure": insecure or None}
    # Tables hold the trainer, and the collector cannot see a cycle through it. The run keeps these two alive.
    trainer = _core.Trainer(
        [(e.name, e.aliases, _core.Kind[e.kind], e.stored_as, e.is_merged_into) for e in adapter.entries],
        adapter.values(),
        adapter.tables(),
        None if evaluate is None else weakref.proxy(evaluation),
        weakref.proxy(script_state),
        adapter.awaits_tensors,
        {key: "" if value is None else str(value) for key, value in {**place, **access}.items()},
    )
    adapter.join(trainer)
    return Run(trainer, adapter, script_state, evaluation)


def _adapt(
    model: object,
    optimizer: Optimizer | Iterable[Optimizer] | None,
    state: Iterable[Stateful],
    masters: Mapping[str, Tensor],
    choices: Choices,
    gradients: Mapping[str, Any] | None,
) -> Model:
    if isinstance(model, Mapping):
        if optimizer is not None or state or masters:
            raise InputError("optimizer, state and masters go with a torch.nn.Module, and the model is a mapping")
        return Arrays(model, gradients, choices)

    # Whoever has a module has imported torch, and nobody else needs to.
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}; expected a torch.nn.Module, or a mapping of names to arrays"
        )
    if gradients is not None:
        raise InputError("gradients goes with a mapping; a module's are its parameters' own")
    from fedring._torch.module import TorchModel

    return TorchModel(model, optimizer, state, masters, choices)
