"""The adapter for a torch.nn.Module. It connects the other modules of this package to the stages of a run."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from fedring._counting import AmbiguousError, samples_in
from fedring._errors import InputError
from fedring._torch.export import stream_of
from fedring._torch.forward import Forward, is_compiled
from fedring._torch.gradients import Gradients
from fedring._torch.hooks import NextForward
from fedring._torch.masters import Masters
from fedring._torch.optimizers import Optimizers, is_wrapper, stepped_by
from fedring._torch.privacy import PrivacyCheck
from fedring._torch.proximal import ProximalTerm
from fedring._torch.state import TorchState
from fedring._torch.tables import NO_SCALER, Tables
from fedring._torch.tensors import Tensors, keeping_modes
from fedring._torch.updates import Updates

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._model import Choices
    from fedring._steps import Steps, Weighting


class TorchModel:
    """Implements `Model` for a module, and `gradients.Script` for its `Gradients`."""

    def __init__(
        self, module: nn.Module, optimizer: object, state: object, masters: Mapping[str, torch.Tensor], choices: Choices
    ) -> None:
        self._module = module
        self._tensors = Tensors(module)
        self._tables = Tables(module)
        paths = self._tensors.paths | self._tables.paths
        kinds = {paths[path]: kind for path, kind in sorted(choices.kinds(paths).items(), key=lambda each: each[1])}
        self._declared = self._tables.declare(kinds)
        self._tensors.declare(kinds)
        self.entries = self._tensors.entries
        self._optimizers = Optimizers(optimizer, state)
        self._privacy = PrivacyCheck(module, self._optimizers)
        self._masters = Masters(module, self._tensors.parameters, {paths.get(k, k): v for k, v in masters.items()})
        self.state = TorchState(module, self._tensors, self._optimizers, self._masters)
        tensors = self._tensors.live()
        shared = (tensors[entry.name].device for entry in self.entries if entry.kind != "local")
        self._device = next(shared, torch.device("cpu"))
        self._gradients = Gradients(self.entries, self._device, self)
        self.awaits_tensors = not any(map(is_compiled, module.modules())) and not self._tensors.needs_whole_model
        self.sequence_first = any(not getattr(each, "batch_first", True) for each in module.modules())
        self._forward = Forward(module, self._device)
        self._next_forward = NextForward(module, self._note_forward)
        self._steps: Steps | None = None
        self._pushes_gradients = False
        self._proximal_mu = 0.0
        self._script_adds_term = False

    def tables(self) -> list[Table]:
        return self._declared

    def join(self, trainer: Trainer) -> None:
        if self._declared and self.scales_loss():
            raise InputError(NO_SCALER)
        self._tables.join(trainer)
        self._proximal_mu = trainer.proximal_mu
        self._pushes_gradients = trainer.pushes_gradients
        self.state.warn = trainer.warn
        self.state.in_step = trainer.syncs_gradients and not trainer.pushes_gradients
        self._match_masters()
        if not trainer.syncs_gradients:
            return
        tensors = self._tensors.live()
        for entry in self.entries:
            for alias in entry.aliases:
                if entry.kind == "parameter" and tensors[alias] is not tensors[entry.name]:
                    raise InputError(
                        f'tensors "{entry.name}" and "{alias}" share their memory and not their gradient; '
                        "tie them by assigning the one parameter to both"
                    )
        if trainer.pushes_gradients:
            self._warn_of_what_the_aggregator_overrules()

    def start(self) -> None:
        self._optimizers.find(self._trains_model)
        self._match_masters()
        self._masters.require_model_stepped(self._optimizers.bases(given_only=True), self._optimizers.bases())
        self._privacy.start(self._tensors.parameters())
        self._tensors.prepare_to_send()
        self.state.start()

    def finish(self) -> None:
        self._receive()

    def leave_early(self) -> None:
        self._tables.leave_early()

    def values(self) -> list[object]:
        return self._tensors.values()

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor.detach() for name, tensor in self._tensors.live().items()}

    @torch.no_grad()
    def set_weights(self, weights: Mapping[str, Any]) -> None:
        tensors = self._tensors.live()
        for name, values in weights.items():
            if name not in tensors or tensors[name].shape != values.shape:
                raise InputError(f'the model has no tensor "{name}" of the shape {list(values.shape)}')
        for name, values in weights.items():
            tensors[name].copy_(torch.as_tensor(values))

    def proximal_mu(self) -> float:
        self._script_adds_term = not self._optimizers.bases(given_only=True)
        return self._proximal_mu

    def stream(self) -> int:
        return stream_of(self._device)

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        self._forward.end()
        # The ring's check for drift reads the parameters, so `_core` needs their current addresses.
        if not self._pushes_gradients and (moved := self._tensors.moved()):
            trainer.relocate(moved)
        return self._gradients.reduce(trainer, weighting)

    def reduce_on_request(self, steps: Steps) -> None:
        if self.is_private():
            return
        steps.waits_for_step = False  # The script steps only if `rnd.reduce` tells it to.
        if steps.outstanding:
            steps.reduce()

    def note_count(self, steps: Steps) -> None:
        if steps.wants_forward_size:
            self._next_forward.watch()

    @contextmanager
    def training(self, steps: Steps | None) -> Iterator[None]:
        self._receive()
        self._steps = steps
        parameters = self._tensors.parameters()
        term = ProximalTerm(parameters, self._masters, self._proximal_mu) if self._proximal_mu > 0 else None

        def add_term(optimizer: torch.optim.Optimizer) -> None:
            if term and not self._script_adds_term:
                term.add(optimizer)

        with ExitStack() as stack:
            put_back = stack.enter_context(self._tensors.guarding_local_tensors())
            stack.callback(self._next_forward.stop)
            if steps:
                steps.leftover = self.state.unreduced
                steps.waits_for_step = bool(self._optimizers.bases(given_only=True))
                reached = stack.enter_context(self._gradients.watching(parameters, steps))
                stack.enter_context(self._tables.training(reached))
            if steps and steps.trainer.awaits_tensors:
                tensors = self._tensors.live()
                live = {i: tensors[e.name] for i, e in enumerate(self.entries) if e.kind in ("parameter", "buffer")}
                stack.enter_context(self._forward.watching(live, steps.trainer))
            stack.enter_context(self._privacy.watching(parameters, sends_weights=not self._pushes_gradients))
            updates = Updates(
                self._privacy, parameters, self._optimizers, self._masters, self.state.pending, self._tables,
                self._gradients, steps, add_term,
            )  # fmt: skip
            stack.enter_context(updates.watching())
            yield
        if put_back:
            self.state.reset()
        if term and not self._script_adds_term:
            term.require_added()
        if kept := self._optimizers.kept_from_last_round(updates.optimizers_of_model()):
            self.state.warn(
                f"its {type(kept).__name__} was made inside the loop and is kept from round to round, so a restart "
                "would reset its moments; make it before the loop"
            )
        self._end_round(steps)

    @contextmanager
    def evaluating(self) -> Iterator[nn.Module]:
        self._tensors.receive()
        with keeping_modes(self._module), torch.no_grad():
            self._module.eval()
            yield self._module

    # The next four methods implement gradients.Script.

    def scales_loss(self) -> bool:
        return self._optimizers.scales_loss()

    def is_private(self) -> bool:
        return self._privacy.applies()

    def has_tables(self) -> bool:
        return bool(self._declared)

    def note_backward(self, is_over: bool) -> None:
        self._forward.end()
        if is_over and self._steps:
            self.note_count(self._steps)

    def _note_forward(self, inputs: Any) -> None:
        """Note the forward size, unless the input is a batch of tokens and the script may be counting those tokens."""
        if self._steps is None or (len(inputs) == 1 and self._steps.may_count(_tokens_in(inputs[0]))):
            return
        try:
            self._steps.note_forward(samples_in(inputs, self.sequence_first))
        except AmbiguousError:
            return

    def _receive(self) -> None:
        """Pass a new global model on to whatever `_core` does not write directly, such as the masters."""
        self._tensors.receive()
        self._tensors.restore_modes()
        if not self._pushes_gradients:  # If the aggregator takes the steps, no master is ever written over a parameter.
            self._masters.follow(self._optimizers.bases())

    def _end_round(self, steps: Steps | None) -> None:
        self._steps = None
        self.state.reductions = steps.reductions if steps and self.state.in_step else 0
        self.state.unreduced = steps.unreduced() if steps else None
        self._match_hidden_masters()
        self._tensors.prepare_to_send()
        if staying := self._tensors.staying():
            self.state.warn(
                f'buffer "{staying[0]}" has taken its shape after join, so it stays at this site; '
                "to have it averaged, run one batch through the model before join"
            )

    def _trains_model(self, optimizer: torch.optim.Optimizer) -> bool:
        own = {id(each) for each in self._module.parameters()}
        if not any(id(each) in own for each in stepped_by(optimizer)):
            self._masters.match_stepped(optimizer, self._optimizers.bases(), is_stepping=False)
        return any(id(each) in own or self._masters.names_in(each) for each in stepped_by(optimizer))

    def _match_masters(self) -> None:
        for optimizer in self._optimizers.bases(given_only=True):
            self._masters.match_stepped(optimizer, self._optimizers.bases())
        self._match_hidden_masters()

    def _match_hidden_masters(self) -> None:
        self._masters.match_hidden(
            [e for e in self._optimizers.known if isinstance(e, torch.optim.Optimizer) or is_wrapper(e)]
        )

    def _warn_of_what_the_aggregator_overrules(self) -> None:
        rule = "the aggregator applies the job's training.optimizer"
        if self._optimizers.has_given_scheduler():
            warnings.warn(f"{rule}, so a scheduler affects only local tensors", stacklevel=4)
        stepped = {id(p) for each in self._optimizers.bases() for p in stepped_by(each)}
        parameters = self._tensors.parameters()
        left_out = [name for name, p in parameters.items() if id(p) not in stepped and name not in self._masters.copies]
        if stepped and left_out:
            warnings.warn(
                f'{rule} also to "{left_out[0]}", which no optimizer has; freeze it before join', stacklevel=4
            )


def _tokens_in(value: object) -> int:
    is_tokens = isinstance(value, torch.Tensor) and value.dim() == 2 and not value.is_floating_point()
    return value.numel() if is_tokens else 0  # type: ignore[attr-defined]
