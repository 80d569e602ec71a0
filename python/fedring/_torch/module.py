"""A torch.nn.Module as a model: the tensors of its state_dict, and its parameters' gradients."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import torch

from fedring._errors import InputError
from fedring._model import Choices, Entry, Kind
from fedring._torch import hooks
from fedring._torch.export import export, stream_of, unfitness
from fedring._torch.forward import Forward, is_compiled
from fedring._torch.gradients import Gradients
from fedring._torch.proximal import pulling_back
from fedring._torch.state import Stateful, TorchState
from fedring._torch.tables import NO_SCALER, Tables

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._steps import Steps


def _place(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that are tied."""
    if unfitness(tensor) or tensor.numel() == 0:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _entry(names: list[str], tensor: torch.Tensor, kinds: dict[str, Kind]) -> Entry:
    name, *aliases = names
    chosen = {kinds.get(each) for each in names}
    if "local" in chosen:
        return Entry(name, aliases, "local")
    if "buffer" in chosen or not isinstance(tensor, torch.nn.Parameter):
        return Entry(name, aliases, "buffer")
    return Entry(name, aliases, "parameter" if tensor.requires_grad else "frozen")


class TorchModel:
    """The module's tensors are looked up afresh for each round, since a forward pass may replace a buffer."""

    def __init__(
        self,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer | Iterable[torch.optim.Optimizer] | None,
        state: Iterable[Stateful],
        choices: Choices,
    ) -> None:
        self._module: torch.nn.Module = getattr(module, "_orig_mod", module)  # torch.compile adds to each name.
        tensors = self._tensors()
        tied: dict[Hashable, list[str]] = {}
        for name, tensor in tensors.items():
            tied.setdefault(_place(tensor), []).append(name)
        self._tables = Tables(self._module)
        kinds = choices.kinds([*tensors, *self._tables.names])
        self._declared = self._tables.declare(kinds)
        self.entries = [_entry(names, tensors[names[0]], kinds) for names in tied.values()]
        self._names = set(tensors)
        self.state = TorchState(optimizer, state, self._parameters)
        shared = (tensors[entry.name].device for entry in self.entries if entry.kind != "local")
        self._device = next(shared, torch.device("cpu"))
        self._gradients = Gradients(self.entries, self._device, self.state.scales_loss)
        self._proximal_mu = 0.0
        self.awaits_tensors = not any(map(is_compiled, module.modules()))
        self._forward = Forward(self._module, self._device)

    def tables(self) -> list[Table]:
        return self._declared

    def join(self, trainer: Trainer) -> None:
        if self._declared and self.state.scales_loss():
            raise InputError(NO_SCALER)
        self._tables.join(trainer)
        if self.state.optimizers:
            self._proximal_mu = trainer.proximal_mu
        if not trainer.syncs_gradients:
            return
        tensors = self._tensors()
        for entry in self.entries:
            for alias in entry.aliases:
                if entry.kind == "parameter" and tensors[alias] is not tensors[entry.name]:
                    raise InputError(
                        f'tensors "{entry.name}" and "{alias}" share their memory and not their gradient; '
                        "tie them by assigning the one parameter to both"
                    )
        self.state.with_moments = True
        if trainer.pushes_gradients:
            self._warn_of_what_the_aggregator_overrules()

    def leave_early(self) -> None:
        self._tables.leave_early()

    def _warn_of_what_the_aggregator_overrules(self) -> None:
        rule = "the aggregator applies the job's training.optimizer"
        if self.state.has_scheduler():
            warnings.warn(f"{rule}, so a scheduler affects only local tensors", stacklevel=4)
        stepped = {id(p) for each in self.state.optimizers for group in each.param_groups for p in group["params"]}
        left_out = [name for name, parameter in self._parameters().items() if id(parameter) not in stepped]
        if stepped and left_out:
            warnings.warn(
                f'{rule} also to "{left_out[0]}", which no optimizer has; freeze it before join', stacklevel=4
            )

    def values(self) -> list[object]:
        tensors = self._tensors()
        if changed := tensors.keys() ^ self._names:
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
        for entry in self.entries:
            if entry.kind == "frozen" and tensors[entry.name].requires_grad:
                raise InputError(
                    f'tensor "{entry.name}" was frozen at join, so it does not travel and cannot be trained; '
                    "to train it from a later round on, freeze it after join"
                )
        return [None if e.kind == "local" else export(e.name, tensors[e.name]) for e in self.entries]

    def stream(self) -> int:
        return stream_of(self._device)

    def reduce(self, trainer: Trainer, samples: int, again: bool) -> bool:
        self._forward.end()
        return self._gradients.reduce(trainer, samples, again)

    @contextmanager
    def training(self, steps: Steps | None) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._guarding_local_tensors())
            if steps:
                tensors = self._tensors()
                parameters = self._parameters(tensors)
                reached = stack.enter_context(self._gradients.watching(parameters, steps, self._forward.end))
                stack.enter_context(self._tables.training(reached))
                for optimizer in self.state.optimizers:
                    guard = functools.partial(self._guard, optimizer, steps)
                    stack.enter_context(hooks.before_update(optimizer, guard))
                if steps.trainer.awaits_tensors:
                    live = {i: tensors[e.name] for i, e in enumerate(self.entries) if e.kind in ("parameter", "buffer")}
                    stack.enter_context(self._forward.watching(live, steps.trainer))
            if self._proximal_mu > 0:
                stack.enter_context(pulling_back(self.state.optimizers, self._parameters().values(), self._proximal_mu))
            yield

    def _guard(self, optimizer: torch.optim.Optimizer, steps: Steps) -> None:
        self._tables.refuse_scaler()
        self._gradients.guard(optimizer, steps)

    @contextmanager
    def _guarding_local_tensors(self) -> Iterator[None]:
        """No global model overwrites them, so NaN in one would spoil all later rounds."""
        names = [entry.name for entry in self.entries if entry.kind == "local"]
        tensors = self._tensors() if names else {}
        floats = [name for name in names if not unfitness(tensors[name]) and tensors[name].is_floating_point()]
        before = {name: tensors[name].detach().clone() for name in floats}
        yield
        tensors = self._tensors() if names else {}
        if any(not tensors[name].isfinite().all() and old.isfinite().all() for name, old in before.items()):
            for name, old in before.items():
                tensors[name].detach().copy_(old)
            self.state.reset()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._module.modules()]
        self._module.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, training in modes:  # Parents come first, and set their children too.
                module.train(training)

    def _tensors(self) -> dict[str, torch.Tensor]:
        everything = self._module.state_dict(keep_vars=True)
        return {name: value for name, value in everything.items() if isinstance(value, torch.Tensor)}

    def _parameters(self, tensors: dict[str, torch.Tensor] | None = None) -> dict[str, torch.Tensor]:
        tensors = tensors or self._tensors()
        return {entry.name: tensors[entry.name] for entry in self.entries if entry.kind == "parameter"}
