"""Relates the tensors that an optimizer steps to the model's tensors.

The step hooks see every optimizer in the process: those that `join` was given, those that the script makes inside a
round, and those of other models.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import torch
from torch.optim import Optimizer

from fedring._torch.masters import Masters
from fedring._torch.optimizers import Optimizers, stepped_by
from fedring._torch.tensors import Tensors


class SteppedNames:
    """The names under which the state of stepped tensors is saved. A master has the name of its parameter."""

    def __init__(self, tensors: Tensors, masters: Masters) -> None:
        self._tensors = tensors
        self._masters = masters
        self.by_id: dict[int, tuple[str, bool]] = {}
        """By the tensor's id: its name, and whether the ring shares its moments."""
        self.in_lockstep = False

    def refresh(self, in_lockstep: bool) -> None:
        """Look the tensors up again. A ring shares moments only if its members take each step together."""
        self.in_lockstep = in_lockstep
        shared = self._tensors.parameters()
        self.by_id = {id(each): (name, False) for name, each in reversed(self._tensors.latest.items())}
        for name, each in [*shared.items(), *self._masters.copies.items()]:
            self.by_id[id(each)] = (name, in_lockstep)

    def name_of(self, tensor: torch.Tensor) -> tuple[str | None, bool]:
        """Return the tensor's name, or None if it has none, and whether the ring shares its moments."""
        return self.by_id.get(id(tensor)) or (None, self.in_lockstep and bool(self._masters.names_in(tensor)))

    def tensors(self) -> dict[str, torch.Tensor]:
        return self._tensors.latest | self._masters.copies


class SteppedParameters:
    """The shared parameters of each optimizer that has stepped in one round."""

    def __init__(self, shared: dict[str, torch.Tensor], optimizers: Optimizers, masters: Masters) -> None:
        self._shared = shared
        self._optimizers = optimizers
        self._masters = masters
        # The keys are weak, because a script may make a new optimizer for each step.
        self._trained: WeakKeyDictionary[Optimizer, dict[str, torch.Tensor]] = WeakKeyDictionary()
        self._sizes: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()  # A new size means an added group.

    def trained_by(self, optimizer: Optimizer) -> dict[str, torch.Tensor]:
        """Return the shared parameters that the optimizer steps, directly or through their masters."""
        stepped = stepped_by(optimizer)
        if self._sizes.get(optimizer) != len(stepped):
            self._sizes[optimizer] = len(stepped)
            known = self._optimizers.bases()
            if optimizer not in known:
                self._masters.match_stepped(optimizer, known + list(self._trained))
            identities = set(map(id, stepped))
            mastered = {name for each in stepped for name in self._masters.names_in(each)}
            self._trained[optimizer] = {n: p for n, p in self._shared.items() if id(p) in identities or n in mastered}
        return self._trained[optimizer]

    def updated_by(self, optimizer: Optimizer) -> list[torch.Tensor]:
        """Return the tensors whose gradients the optimizer has applied. It has none if `trained_by` never saw it."""
        if optimizer not in self._trained:
            return []
        return [*stepped_by(optimizer), *self._trained[optimizer].values()]

    def optimizers_of_model(self) -> list[Optimizer]:
        """Return the optimizers that have stepped shared parameters in this round and still exist."""
        return [optimizer for optimizer, trained in self._trained.items() if trained]
