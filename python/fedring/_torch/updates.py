"""What fedring does around each step of a script's optimizers.

Before a step, it checks privacy, makes sure that the gradients are synced, and adds FedProx's term. After the step, it
notes which gradients were applied.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch import hooks
from fedring._torch.optimizers import Optimizers, stepped_by
from fedring._torch.privacy import PrivacyCheck, divisor_of

if TYPE_CHECKING:
    from fedring._steps import Steps
    from fedring._torch.gradients import Gradients
    from fedring._torch.masters import Masters
    from fedring._torch.pending import PendingGradients
    from fedring._torch.tables import Tables


@dataclass
class Updates:
    """The step hooks of one round. They apply to any optimizer that steps the model, even one that `join` lacks."""

    privacy: PrivacyCheck
    shared: dict[str, torch.Tensor]
    optimizers: Optimizers
    masters: Masters
    pending: PendingGradients
    tables: Tables
    gradients: Gradients
    steps: Steps | None
    add_proximal_term: Callable[[Optimizer], None]
    # The keys are weak, because a script may make a new optimizer for each step.
    _trained: WeakKeyDictionary[Optimizer, dict[str, torch.Tensor]] = field(default_factory=WeakKeyDictionary)
    _sizes: WeakKeyDictionary[Optimizer, int] = field(default_factory=WeakKeyDictionary)

    def watching(self) -> AbstractContextManager[None]:
        return hooks.around_updates(self._before, self._after)

    def optimizers_of_model(self) -> list[Optimizer]:
        """Return the optimizers that have stepped shared parameters in this round and still exist."""
        return [optimizer for optimizer, trained in self._trained.items() if trained]

    def _before(self, optimizer: Optimizer) -> None:
        trained = self._trained_by(optimizer)
        if not trained and optimizer not in self.optimizers.bases(given_only=True):
            return
        if self.steps and hooks.is_in_backward():
            raise InputError(
                "an optimizer steps during backward, before the job has synced the gradients; step after backward"
            )
        if self.privacy.applies():
            self._before_private(optimizer, trained)
        elif self.steps:
            self.tables.refuse_scaler()
            if self.steps.one_only:
                self._take_gradients_from_masters(trained)
            self.gradients.guard(optimizer, self.steps)
        self.add_proximal_term(optimizer)

    def _before_private(self, optimizer: Optimizer, trained: dict[str, torch.Tensor]) -> None:
        if self.tables.names:
            raise InputError(
                f'Opacus cannot clip the gradients of table "{self.tables.names[0]}"; use torch.nn.Embedding'
            )
        private = self.privacy.check_step(optimizer, trained)
        if private is not None and self.steps:
            self.gradients.guard_private(optimizer, self.steps, set(map(id, trained.values())), divisor_of(private))

    def _after(self, optimizer: Optimizer) -> None:
        if optimizer in self._trained:
            self.pending.note_step(
                {id(p): p for p in (*stepped_by(optimizer), *self._trained[optimizer].values())}.values()
            )

    def _trained_by(self, optimizer: Optimizer) -> dict[str, torch.Tensor]:
        """Return the shared parameters that the optimizer steps, directly or through their masters."""
        stepped = stepped_by(optimizer)
        if self._sizes.get(optimizer) != len(stepped):
            self._sizes[optimizer] = len(stepped)
            known = self.optimizers.bases()
            if optimizer not in known:
                self.masters.match_stepped(optimizer, known + list(self._trained))
            identities = set(map(id, stepped))
            mastered = {name for each in stepped for name in self.masters.names_in(each)}
            self._trained[optimizer] = {n: p for n, p in self.shared.items() if id(p) in identities or n in mastered}
        return self._trained[optimizer]

    @torch.no_grad()
    def _take_gradients_from_masters(self, trained: dict[str, torch.Tensor]) -> None:
        """Move the masters' gradients to the parameters, since the script may have unscaled or clipped only those."""
        for name, parameter in trained.items():
            master = self.masters.copies.get(name)
            if master is not None and master.is_leaf and master.grad is not None:
                gradient, master.grad = master.grad.to(parameter), None
                if parameter.grad is None or not torch.equal(parameter.grad, gradient):
                    parameter.grad = gradient
