"""The adapter for a torch.nn.Module. It decides when each of the other modules of this package acts.

A round, which `TorchModel.training` surrounds, goes as follows:
1. `_core` has written the global model into the module's `tensors`. The `masters` receive it too.
2. If the job syncs gradients, `forward` waits for each tensor at its first use, and `gradients` hands each gradient
   over during the backward pass.
3. Before each optimizer step, `privacy` checks the gradients, `gradients` makes sure that they are synced, and
   `proximal` adds FedProx's term.
4. After the round, `_core` reads the `tensors`, and may ask `state` for what a restart would need.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from fedring._core import Table, Trainer
from fedring._errors import InputError
from fedring._model import KindOverrides
from fedring._steps import Steps, Weighting
from fedring._torch import hooks
from fedring._torch.export import stream_of
from fedring._torch.forward import ForwardOverlap, is_compiled
from fedring._torch.forward_size import ForwardSize
from fedring._torch.global_weights import GlobalWeights
from fedring._torch.gradients import Gradients
from fedring._torch.masters import Masters
from fedring._torch.modes import keeping_modes
from fedring._torch.optimizers import Optimizers, stepped_by
from fedring._torch.privacy import PrivacyCheck, PrivateSteps, before_noise, divisor_of, is_private
from fedring._torch.process_group import TorchProcessGroup, find_ddp
from fedring._torch.proximal import ProximalTerm
from fedring._torch.shards import reshard
from fedring._torch.spending import Spending
from fedring._torch.state import TorchState
from fedring._torch.stepping import SteppedParameters
from fedring._torch.tables import NO_SCALER, Tables
from fedring._torch.tensors import Tensors
from fedring._torch.unshared import UnsharedTensors


class TorchModel:
    """Implements `Model` for a module."""

    def __init__(
        self,
        module: nn.Module,
        optimizer: object,
        state: object,
        masters: Mapping[str, torch.Tensor],
        overrides: KindOverrides,
    ) -> None:
        self._module = module
        self._tensors = Tensors(module)
        self._unshared = UnsharedTensors(module, self._tensors)
        self._tables = Tables(module)
        paths = self._tensors.paths | self._tables.paths
        kinds = {paths[path]: kind for path, kind in sorted(overrides.kinds(paths).items(), key=lambda each: each[1])}
        self._declared = self._tables.declare(kinds)
        self._reveals = overrides.reveals
        if is_private(module) and not self._reveals:
            for name in filter(self._tensors.is_buffer, self._tensors.live()):
                kinds.setdefault(name, "local")
        self._tensors.declare(kinds, overrides)
        self.entries = self._tensors.entries
        self.config = self._tensors.config
        self._optimizers = Optimizers(optimizer, state)
        self._privacy = PrivacyCheck(module, self._optimizers)
        self._masters = Masters(module, self._tensors.parameters, {paths.get(k, k): v for k, v in masters.items()})
        self.state = TorchState(module, self._tensors, self._unshared, self._optimizers, self._masters)
        tensors = self._tensors.live()
        shared = (tensors[entry.name].device for entry in self.entries if entry.kind != "local")
        self._device = next(shared, torch.device("cpu"))
        self.process_group = TorchProcessGroup.of(module, self.state.meshes, self._device)
        self._gradients = Gradients(
            self.entries,
            self._device,
            has_tables=bool(self._declared),
            scales_loss=self._optimizers.scales_loss,
            is_private=self._privacy.applies,
        )
        self.awaits_tensors = not any(map(is_compiled, module.modules())) and not self._tensors.needs_whole_model
        self.sequence_first = any(not getattr(each, "batch_first", True) for each in module.modules())
        self._forward = ForwardOverlap(module, self._device)
        self._forward_size = ForwardSize(module, self.sequence_first)
        self._pushes_gradients = False
        self._streams = False
        self._proximal_mu = 0.0
        self._script_adds_term = False

    def tables(self) -> list[Table]:
        return self._declared

    def join(self, trainer: Trainer) -> None:
        if self._declared and self._optimizers.scales_loss():
            raise InputError(NO_SCALER)
        self._tables.join(trainer)
        self._private_steps = PrivateSteps(Spending(Path(trainer.state_folder) / "opacus.jsonl"))
        self._proximal_mu = trainer.proximal_mu
        self._pushes_gradients = trainer.pushes_gradients
        self._streams = trainer.streaming_steps is not None
        self.state.warn = trainer.warn
        group = self.process_group
        are_replicas = group is not None and group.syncs_gradients and group.size > 1 and not self.state.meshes
        self.state.in_lockstep = are_replicas or (trainer.syncs_gradients and not trainer.pushes_gradients)
        self._masters.find(self._optimizers)
        if not trainer.syncs_gradients:
            return
        self._tensors.require_tied_gradients()
        if trainer.pushes_gradients:
            self._warn_of_ignored_settings()

    def start(self) -> None:
        if self.process_group and not self.process_group.syncs_gradients and find_ddp(self._module):
            raise InputError("the model was wrapped in DistributedDataParallel after join; wrap it first")
        self._optimizers.find(lambda each: self._masters.trains_model(each, self._optimizers.bases()))
        self._masters.find(self._optimizers)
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
        if self._privacy.applies():
            return
        steps.waits_for_step = False  # The script steps only if `rnd.reduce` tells it to.
        if steps.outstanding:
            steps.reduce()

    def average(self, steps: Steps, gradients: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
        raise InputError("rnd.average goes with a mapping of arrays; a module's gradients are synced by backward")

    def note_count(self, steps: Steps) -> None:
        self._forward_size.observe_next(steps)

    @contextmanager
    def training(self, trainer: Trainer, number: int, steps: Steps | None) -> Iterator[None]:
        self._receive()
        self._private_steps.begin_round(number)
        parameters = self._tensors.parameters()
        global_weights = GlobalWeights(trainer, self.entries, parameters)
        mu = self._proximal_mu
        term = ProximalTerm(parameters, self._masters, global_weights, mu) if mu > 0 else None
        stepped = SteppedParameters(parameters, self._optimizers, self._masters)
        with ExitStack() as stack:
            restored = stack.enter_context(self._unshared.undoing_nans())
            stack.callback(global_weights.release)
            stack.callback(self._forward_size.stop)
            if steps:
                steps.leftover = self.state.unreduced
                steps.waits_for_step = bool(self._optimizers.bases(given_only=True))
                reached = stack.enter_context(self._watching_gradients(parameters, steps))
                stack.enter_context(self._tables.training(reached))
            if steps and steps.trainer.awaits_tensors:
                tensors = self._tensors.live()
                live = {i: tensors[e.name] for i, e in enumerate(self.entries) if e.kind in ("parameter", "buffer")}
                stack.enter_context(self._forward.watching(live, steps.trainer))
            start = None if self._pushes_gradients or self._streams else global_weights
            stack.enter_context(self._privacy.watching(parameters, start))
            stack.enter_context(before_noise(self._private_steps.renew_noise))
            stack.enter_context(self._watching_steps(stepped, steps, term))
            yield
            self._refuse_streamed_opacus()
            reshard(self._module)
        if (epsilon := self._private_steps.end_round()) is not None:
            trainer.report("epsilon", epsilon, 0)
        if restored:
            self.state.reset()
        if term and not self._script_adds_term:
            term.require_added()
        if kept := self._optimizers.kept_from_last_round(stepped.optimizers_of_model()):
            self.state.warn(
                f"its {type(kept).__name__} was made inside the loop and is kept from round to round, so a restart "
                "would reset its moments; make it before the loop"
            )
        self._end_round(steps)

    @contextmanager
    def after_each_step(self, call: Callable[[], None]) -> Iterator[None]:
        """Of several optimizers, as a GAN has, the last ends a step. A round's first step shows which that is."""
        stepped = SteppedParameters(self._tensors.parameters(), self._optimizers, self._masters)
        seen: list[set[str]] = []  # By their parameters, since a script may make a new optimizer for each step.

        def after(optimizer: Optimizer) -> None:
            names = set(stepped.trained_by(optimizer))
            # A script copies its masters into the model only after their step.
            if not names or self._masters.copies:
                return
            ends_step = not seen or names == seen[-1]
            if names not in seen:
                seen.append(names)
            if ends_step:
                call()

        with register_optimizer_step_post_hook(lambda optimizer, *_: after(optimizer)):
            yield

    @contextmanager
    def syncing(self) -> Iterator[None]:
        self._refuse_streamed_opacus()
        reshard(self._module)
        self._masters.match_hidden(self._optimizers)
        self._tensors.prepare_to_send()
        yield
        self._receive()

    def withholds_metrics(self) -> bool:
        return not self._reveals and self._privacy.applies()

    def count_to_send(self, samples: int) -> int:
        return samples if self._reveals else self._private_steps.expected_samples or samples

    @contextmanager
    def evaluating(self) -> Iterator[nn.Module]:
        self._tensors.receive()
        with keeping_modes(self._module), torch.no_grad():
            self._module.eval()
            yield self._module
        reshard(self._module)

    def _watching_gradients(
        self, parameters: dict[str, torch.Tensor], steps: Steps
    ) -> AbstractContextManager[Callable[[], None]]:
        def after_backward() -> None:
            self._forward.end()
            self._forward_size.observe_next(steps)

        return self._gradients.watching(parameters, steps, self._forward.end, after_backward)

    def _watching_steps(
        self, stepped: SteppedParameters, steps: Steps | None, term: ProximalTerm | None
    ) -> AbstractContextManager[None]:
        def before(optimizer: Optimizer) -> None:
            trained = stepped.trained_by(optimizer)
            if not trained and optimizer not in self._optimizers.bases(given_only=True):
                return  # The optimizer belongs to another model.
            self._before_step(optimizer, trained, steps)
            if term and not self._script_adds_term:
                term.add(optimizer)

        def after(optimizer: Optimizer) -> None:
            self.state.pending.note_step(stepped.updated_by(optimizer))

        return hooks.around_updates(before, after)

    def _before_step(self, optimizer: Optimizer, trained: dict[str, torch.Tensor], steps: Steps | None) -> None:
        """Check and sync the gradients of `trained`, which are the shared parameters that `optimizer` steps."""
        if steps and hooks.is_in_backward():
            raise InputError(
                "an optimizer steps during backward, before the job has synced the gradients; step after backward"
            )
        if self._privacy.applies():
            self._tables.refuse_opacus()
            private = self._privacy.check_step(optimizer, trained)
            expected = None if private is None else self._private_steps.note_step(private)
            if private is not None and steps:
                clipped = set(map(id, trained.values()))
                steps.count_to_send = None if self._reveals else expected
                self._gradients.sync_before_private_step(optimizer, steps, clipped, divisor_of(private))
        elif steps:
            self._tables.refuse_scaler()
            if steps.is_single_step:
                self._masters.move_gradients_to(trained)
            self._gradients.sync_before_step(optimizer, steps)

    def _refuse_streamed_opacus(self) -> None:
        if self._streams and self._privacy.applies():
            raise InputError(
                "the job streams, so a fragment would leave before Opacus's round is checked and charged; "
                "remove the uplink's streaming"
            )

    def _receive(self) -> None:
        """Pass a new global model on to whatever `_core` does not write directly, such as the masters."""
        self._tensors.receive()
        self._tensors.restore_modes()
        if not self._pushes_gradients:  # If the aggregator takes the steps, no master is ever written over a parameter.
            self._masters.update_from_parameters(self._optimizers.bases())

    def _end_round(self, steps: Steps | None) -> None:
        self.state.reductions = steps.reductions if steps and self.state.in_lockstep else 0
        self.state.unreduced = steps.unreduced() if steps else None
        self._masters.match_hidden(self._optimizers)
        self._tensors.prepare_to_send()
        if unsendable := self._tensors.unsendable_buffers():
            self.state.warn(
                f'buffer "{unsendable[0]}" has taken its shape after join, so it stays at this site; '
                "to have it averaged, run one batch through the model before join"
            )

    def _warn_of_ignored_settings(self) -> None:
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
