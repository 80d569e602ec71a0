"""`join`, which makes a script a trainer of a job, and `Run`, which loops over the job's rounds."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

from fedring import _core, _process
from fedring._arrays import Arrays
from fedring._core import Trainer
from fedring._errors import InputError
from fedring._model import KindOverrides, Model
from fedring._place import place_of
from fedring._round import Round, metric_values, sample_count
from fedring._snapshots import Stateful
from fedring._state import ScriptState

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

    from fedring._sums import Totals
    from fedring.metrics import Pooled

UserModel = TypeVar("UserModel", bound="Module | Mapping[str, Any]")


class Run:
    """This trainer's participation in a job. `fedring.join` returns it, and `rounds` is its training loop.

    Used as a context manager, a run leaves the job at the end of the `with` block.
    """

    def __init__(self, trainer: Trainer, model: Model, state: ScriptState, evaluation: object) -> None:
        self.realm: str = trainer.realm
        """The name of this trainer's realm, which is its group of trainers in the job file."""
        self.index: int = trainer.index
        """This trainer's number in its realm, from 0."""
        self.syncs_gradients: bool = trainer.syncs_gradients
        """True if the job averages gradients at every step, and false if it averages weights once a round."""
        self.pushes_gradients: bool = trainer.pushes_gradients
        """True if the job's uplink syncs gradients, so that a round is one step, which the aggregator takes."""
        self._trainer = trainer
        self._has_left = False
        self._is_finishing = False
        self._has_ended = False
        self._loop: Callable[[], Generator[Round, None, None] | None] = lambda: None
        self._model = model
        self._state = state
        self._evaluation = evaluation
        self._looped = False

    @property
    def params(self) -> dict[str, Any]:
        """The `params` of the aggregator's job file. `fedring.params` gives the same before `join`."""
        return dict(json.loads(self._trainer.params()))

    @property
    def training(self) -> dict[str, Any]:
        """The `training` of the aggregator's job file, without the keys that fedring applies itself."""
        return dict(json.loads(self._trainer.training()))

    @property
    def total_rounds(self) -> int:
        """The `rounds` of the aggregator's job file."""
        return self._trainer.total_rounds()

    @property
    def proximal_mu(self) -> float:
        """The coefficient mu of FedProx's proximal term, or 0 if the job does not use FedProx.

        fedring normally adds the term to the gradients. A script that reads this property, and that gave `join` no
        optimizer, must add the term itself.
        """
        return 0 if self._has_left else self._model.proximal_mu()

    @property
    def weights(self) -> Any:
        """The model's arrays, as in `Round.weights`. After the loop they hold the final global model."""
        return self._model.weights()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._is_finishing and not kind and (loop := self._loop()):
            loop.close()
        self.leave(f"its script raised {kind.__name__}" if kind else "its loop was ended by a break")

    def rounds(self) -> Generator[Round, None, None]:
        """Ask the job to admit this trainer, and yield a `Round` for each round that it takes part in.

        After the loop, the model holds the final global weights. If the job ended before this trainer received any
        global model, the loop raises SystemExit with status 0.

        A `break` or an exception leaves the job without committing the current round, and the other trainers go on.
        That relies on Python closing this iterator, which it does not do while a variable or a progress bar holds the
        iterator. In that case, put the loop inside `with run:`. After `finish`, either commits the round.
        """
        loop = self._rounds()
        self._loop = weakref.ref(loop)
        return loop

    def _rounds(self) -> Generator[Round, None, None]:
        if self._looped:
            raise InputError("a run has one loop over its rounds; to take part again, call join again")
        self._looped = True
        if self._has_left:
            return
        trainer, is_closed = self._trainer, False
        try:
            with _process.leaving_on_termination(trainer.leave):
                self._state.generators.find_in(sys._getframe(1))
                self._model.start()
                while (number := self._next_round(trainer)) is not None:
                    with Round(number, trainer, self._model, self._state.loaders)._open() as rnd:
                        try:
                            if not is_closed:
                                yield rnd
                        except GeneratorExit:
                            if not self._is_finishing or self._has_left:
                                raise
                            is_closed = True
                        rnd._may_be_empty = self._is_finishing
                if not self._has_left and not trainer.has_global_model():
                    sys.exit(0)  # The rest of the script would take an untrained model for the job's result.
                self._has_ended = not self._has_left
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

    def sum(self, /, **values: Any) -> Totals:
        """Add numbers and arrays up over all trainers, as in `run.sum(n=len(x), s=x.sum(0))`.

        Every trainer makes the same calls in the same order, before the loop or in a round. The call waits for the
        others. It returns a dict with the same keys, whose attribute `trainers` says who took part. A trainer that
        comes late or is restarted gets the totals that the others got.
        """
        from fedring._sums import sum_over_trainers

        return sum_over_trainers(self._trainer, values)

    def finish(self) -> None:
        """Make the open round the job's last, for all trainers. The loop then ends, and the job is done."""
        if self._has_left and not self._has_ended:
            raise InputError("finish() came after this trainer had left the job; call it before the break")
        self._is_finishing = True
        self._trainer.finish()

    def leave(self, cause: str = "its script asked to") -> None:
        """Leave the job, and end the loop over `rounds`. `cause` is reported to the job. Any thread may call this."""
        self._has_left = True
        self._trainer.leave(cause)


def join(
    model: UserModel,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    *,
    state: Iterable[Stateful | dict[str, Any]] = (),
    local_state: Iterable[object] = (),
    masters: Mapping[str, Tensor] | None = None,
    local: str | Iterable[str] = (),
    buffers: str | Iterable[str] = (),
    evaluate: Callable[[UserModel], Mapping[str, SupportsFloat | Pooled]] | None = None,
    gradients: Mapping[str, Any] | None = None,
    reveal: bool = False,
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
    """Check the job file and the model, and return a `Run`. Loop over `run.rounds()` to train.

    The job does not wait for this trainer until that loop starts, so a script may load its data in between. A wrong job
    file, model or argument raises InputError.

    A script that trains in a process group, as under DistributedDataParallel or FSDP2, calls `join` in every rank.

    model: a torch.nn.Module, or a mapping of names to arrays. The global weights are written into it in place.
    optimizer: the module's optimizer, or several. Their state is restored after a restart. A trainer that is behind its
        ring copies the state from another member.
    state: other objects with a `state_dict` to treat like the optimizer, such as a scheduler or a GradScaler. For a
        mapping of arrays, dicts that hold the optimizer's state.
    local_state: objects to restore after a restart and never to share: dicts, lists, arrays, random generators, and
        objects with a `state_dict`.
    masters: the master weights that the optimizer steps in place of the module's parameters, by parameter name. Needed
        only if fedring does not find them itself.
    local: the tensors that never leave this process, and the embedding tables that never leave the realm. Each is given
        by its name, by the name of a module that holds it, or by a shell pattern.
    buffers: the tensors to average as buffers although they are not registered as such, for example a moving-average
        teacher. They are given like `local`.
    evaluate: a function that is called with the model whenever the model holds new global weights. It returns a mapping
        with the number of samples under "samples", and metrics that are means or are from `fedring.metrics`.
    gradients: for a mapping of arrays, the arrays that hold the gradients, under the same names. Needed only if the job
        syncs gradients and the script calls `rnd.reduce`.
    reveal: under Opacus, also send what DP-SGD does not cover: the training metrics, the true counts of samples and the
        buffers.

    The other arguments are the flags of fedring-trainer. Each defaults to an environment variable, such as FEDRING_JOB
    for `job`. A script that is started by `fedring run` needs none of them.

    job: the path of the job file.
    realm, index: this trainer's realm, and its number in that realm.
    broker: the URL of the MQTT broker.
    listen: the HOST:PORTS on which this trainer accepts the other members of its ring.
    out: the folder for this site's saved state and audit log.
    kit: the folder of this site's credentials.
    proxy: the http://HOST:PORT of a proxy for connections that leave the site.
    advertise: the address that the other members dial, if it differs from `listen`.
    broker_ca: the CA certificate that verifies the broker, if the kit's CA does not.
    insecure: allow unencrypted connections beyond loopback.
    """
    _process.exit_with_2_on_bad_input()
    overrides = KindOverrides(local, buffers, reveal)
    with contextlib.suppress(InputError):  # The trainer reports what is wrong with the job file.
        overrides = KindOverrides(local, buffers, reveal, *_core.privacy_of(place_of({"job": job})))
    adapter = _adapt(model, optimizer, state, masters or {}, overrides, gradients)
    script_state = ScriptState(adapter.state, local_state)

    def evaluation() -> tuple[int, dict[str, float], dict[str, _core.PooledMetric]]:
        assert evaluate is not None
        with adapter.evaluating() as evaluated:
            result = evaluate(evaluated)
        if not isinstance(result, Mapping) or "samples" not in result:
            raise InputError('evaluate must return a mapping with the metrics and their number of "samples"')
        metrics = sys.modules.get("fedring.metrics")  # It needs NumPy, which no other script should pay for.
        pooled = {name: each._counts for name, each in result.items() if metrics and isinstance(each, metrics.Pooled)}
        means = {name: value for name, value in result.items() if name not in pooled}
        return sample_count(means.pop("samples", None), 'the "samples" of evaluate'), metric_values(means), pooled

    settings = {"job": job, "realm": realm, "index": index, "broker": broker, "listen": listen, "out": out}
    access = {"kit": kit, "proxy": proxy, "advertise": advertise, "broker_ca": broker_ca, "insecure": bool(insecure)}
    # Embedding tables refer to the trainer, and the garbage collector cannot see a cycle through a C++ object. So the
    # trainer gets weak references to `evaluation` and `script_state`, and the Run keeps both alive.
    trainer = _core.Trainer(
        adapter,
        None if evaluate is None else weakref.proxy(evaluation),
        weakref.proxy(script_state),
        place_of(settings | access),
    )
    adapter.join(trainer)
    return Run(trainer, adapter, script_state, evaluation)


def _adapt(
    model: object,
    optimizer: Optimizer | Iterable[Optimizer] | None,
    state: Iterable[Stateful | dict[str, Any]],
    masters: Mapping[str, Tensor],
    overrides: KindOverrides,
    gradients: Mapping[str, Any] | None,
) -> Model:
    if isinstance(model, Mapping):
        if optimizer is not None or masters:
            raise InputError("optimizer and masters go with a torch.nn.Module, and the model is a mapping")
        return Arrays(model, gradients, state, overrides)

    # A script that passes a module has imported torch already. No other script should pay for that import.
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}; expected a torch.nn.Module, or a mapping of names to arrays"
        )
    if gradients is not None:
        raise InputError("gradients goes with a mapping; a module's are its parameters' own")
    from fedring._torch.module import TorchModel

    return TorchModel(model, optimizer, state, masters, overrides)
