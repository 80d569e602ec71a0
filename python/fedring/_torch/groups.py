"""Restores the parameter groups that a script adds to an optimizer inside its loop, as when it unfreezes layers.

A restarted script may never run the round in which it added a group, so the saved state has to add the group.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from fedring._errors import InputError
from fedring._torch.optimizers import stepped_by


def add_groups(optimizer: Optimizer, groups: list[list[Any]], named: Callable[[], Mapping[str, torch.Tensor]]) -> None:
    """Add `groups` to the optimizer. Each group is a list of tensors' names, with None for a tensor without a name."""
    for names in groups:
        tensors = named()
        if any(name not in tensors for name in names):
            raise InputError(
                f"{type(optimizer).__name__} has gained a group of tensors outside the model, which cannot be rebuilt; "
                "add that group before the loop"
            )
        if _steps_any(optimizer, [tensors[name] for name in names]):
            return
        has_names = "param_names" in optimizer.param_groups[0]
        optimizer.add_param_group({"params": [(name, tensors[name]) if has_names else tensors[name] for name in names]})
        _allow_adding_again(optimizer)


def _steps_any(optimizer: Optimizer, tensors: list[torch.Tensor]) -> bool:
    return not set(map(id, stepped_by(optimizer))).isdisjoint(map(id, tensors))


def _allow_adding_again(optimizer: Optimizer) -> None:
    """Make the optimizer ignore a group that it has already. A restarted script may add a restored group again."""

    def add_param_group(group: dict[str, Any]) -> None:
        given = [group["params"]] if isinstance(group["params"], torch.Tensor) else list(group["params"])
        if not _steps_any(optimizer, [each[1] if isinstance(each, tuple) else each for each in given]):
            type(optimizer).add_param_group(optimizer, {**group, "params": given})

    vars(optimizer)["add_param_group"] = add_param_group
