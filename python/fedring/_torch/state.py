"""Saves and loads what a PyTorch script has besides the global model: optimizers, schedulers and pending gradients.

The members of a ring that syncs gradients are in *lockstep*, and so are the ranks of DistributedDataParallel. They take
the same steps, so they share their moments, masters and reduced gradients. Members that train alone, or that each hold
a shard, keep those as their own. They share the rest, such as schedules.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from fedring._steps import Weighting
from fedring._torch import privacy
from fedring._torch.masters import Masters
from fedring._torch.optimizers import Optimizers, stepped_by
from fedring._torch.part_set import PartSet
from fedring._torch.pending import PendingGradients
from fedring._torch.shards import local_of, meshes_of
from fedring._torch.stepping import SteppedNames
from fedring._torch.tensors import Tensors
from fedring._torch.unshared import UnsharedTensors


def _without_moments(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a result of `TorchState.own` without the values that are laid out like the parameters."""
    parts = {
        key: {**each, "state": {}} if isinstance(each, dict) and "added" in each else each
        for key, each in saved["parts"].items()
    }
    return {**saved, "parts": parts, "gradients": {}, "masters": {}}


class TorchState:
    """Implements `ModelState` for a module."""

    def __init__(
        self,
        module: torch.nn.Module,
        tensors: Tensors,
        unshared: UnsharedTensors,
        optimizers: Optimizers,
        masters: Masters,
    ) -> None:
        self._module = module
        self._unshared = unshared
        self._optimizers = optimizers
        self._masters = masters
        self._names = SteppedNames(tensors, masters)
        self._parts = PartSet(self._names)
        self._first_trainable: set[str] = set()
        self.meshes = meshes_of(tensors.latest.values())
        self.pending = PendingGradients()
        self.in_lockstep = False
        """Whether the ring's members take each step together."""
        self.reductions = 0
        """The number of reductions in the last round, or 0 if the members are not in lockstep."""
        self.unreduced: Weighting | None = Weighting(0, 0)
        """The batches in this member's own gradients, or None if the gradients are the ring's mean.

        The initial value is not None, because a dry run before the loop may have left gradients.
        """
        self.warn: Callable[[str], None] = warnings.warn

    def start(self) -> None:
        self._names.refresh(self.in_lockstep)
        self._parts.start(self._optimizers)
        self._first_trainable = self._trainable()

    def shared(self) -> dict[str, Any]:
        self._names.refresh(self.in_lockstep)
        return {
            **self._parts.shared(),
            **(self._lockstep_state() if self.in_lockstep else {}),
            "gradients": self.pending.of(self._with_gradients(shared=True)) if self._gradients_are_reduced() else {},
        }

    def own(self) -> dict[str, Any]:
        self._names.refresh(self.in_lockstep)
        parameters = self._with_gradients(shared=False)
        if self.in_lockstep and not self._gradients_are_reduced():
            parameters |= self._with_gradients(shared=True)
        trainable = self._trainable()
        return {
            **self._parts.own(),
            "ranks": self._ranks(),
            "tensors": self._unshared.snapshot(),
            "gradients": self.pending.of(parameters),
            "unreduced": self.unreduced and [self.unreduced.samples, self.unreduced.weight],
            "requires_grad": {name: name in trainable for name in sorted(trainable ^ self._first_trainable)},
            "reductions": self.reductions,
            **({} if self.in_lockstep else self._lockstep_state()),
        }

    def load_own(self, saved: dict[str, Any]) -> None:
        self._unshared.restore(saved["tensors"])
        if saved.get("ranks", self._ranks()) != self._ranks():
            self.warn("its site has other ranks than in the saved state, so its optimizer's moments start afresh")
            saved = _without_moments(saved)
        for name, parameter in self._module.named_parameters():
            parameter.requires_grad_(saved["requires_grad"].get(name, name in self._first_trainable))
        self._load_lockstep_state(saved)
        self._parts.load_own(saved, self.warn)
        self.pending.load(self._with_gradients(shared=False) | self._with_gradients(shared=True), saved["gradients"])
        self.unreduced = saved["unreduced"] and Weighting(*saved["unreduced"])

    def load_shared(self, theirs: dict[str, Any]) -> None:
        took_same_steps = self.in_lockstep and 0 < self.reductions == theirs["reductions"]
        if not self._parts.load_shared(theirs, took_same_steps, self.warn):
            return
        if self.in_lockstep and (theirs["gradients"] or theirs["reductions"] != self.reductions):
            self.pending.load(self._with_gradients(shared=True), theirs["gradients"])
            self.unreduced = None
        self._load_lockstep_state(theirs)

    def reset(self) -> None:
        for optimizer in self._optimizers.bases():
            optimizer.zero_grad(set_to_none=True)
            # Some optimizers create their state in their constructor, so the state is zeroed and not removed.
            for moments in optimizer.state_dict()["state"].values():
                tensors = [each for each in moments.values() if isinstance(each, torch.Tensor)]
                if not all(local_of(each).to_dense().isfinite().all() for each in tensors):
                    for each in tensors:
                        each.zero_()

    def _ranks(self) -> list[object]:
        """Return what decides which of the moments are this trainer's own."""
        return [self.in_lockstep, *(each.mesh.tolist() for each in self.meshes)]

    def _gradients_are_reduced(self) -> bool:
        """Whether the gradients are the ring's mean, which all members have and a member that is behind may copy."""
        return self.in_lockstep and self.unreduced is None and not privacy.is_private(self._module)

    def _trainable(self) -> set[str]:
        return {name for name, each in self._module.named_parameters() if each.requires_grad}

    def _lockstep_state(self) -> dict[str, Any]:
        """Return the state that is shared in lockstep, and is each member's own otherwise."""
        return {
            "reductions": self.reductions,
            "masters": self._masters.copies,
            "master_keys": sorted(self._masters.state_keys),
        }

    def _load_lockstep_state(self, state: dict[str, Any]) -> None:
        self.reductions = state.get("reductions", self.reductions)
        self._masters.state_keys.update(state.get("master_keys", ()))
        for name, values in state.get("masters", {}).items():
            if name in self._masters.copies:
                self._masters.copies[name].detach().copy_(values)

    def _with_gradients(self, shared: bool) -> dict[str, torch.Tensor]:
        """Return the shared, or else the unshared, tensors to which the script's optimizers would apply a gradient."""
        stepped = {id(each) for optimizer in self._optimizers.bases() for each in stepped_by(optimizer)}
        parameters = list(self._module.parameters())
        named = ((self._names.by_id[id(p)], p) for p in parameters if id(p) in self._names.by_id)
        found: dict[str, torch.Tensor] = {
            name: p
            for (name, is_shared), p in named
            if is_shared == shared and (not stepped or id(p) in stepped or name in self._masters.copies)
        }
        in_module = set(map(id, parameters))
        for key, optimizer in self._parts.base_optimizers().items():
            for number, tensor in enumerate(stepped_by(optimizer)):
                if id(tensor) not in in_module and self._names.name_of(tensor)[1] == shared:
                    found[f"#{number} of {key}"] = tensor
        return found
