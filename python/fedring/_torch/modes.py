"""Switches a module between train mode and eval mode, and back.

A *merging layer* adds its adapter to a frozen weight in eval mode, and subtracts it again in train mode, as some LoRA
layers do. It must subtract the same adapter that it added, so it has to be in train mode when a global model arrives.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from fedring._torch.names import overrides_method


def _merged_into(layer: nn.Module) -> list[torch.Tensor]:
    """Return the frozen weights into which the layer may merge an adapter, as LoRA layers do by overriding `train`."""
    if not overrides_method(layer, "train") or not any(each.requires_grad for each in layer.parameters()):
        return []
    return [each for part in (layer, *layer.children()) for each in part.parameters(False) if not each.requires_grad]


@contextmanager
def keeping_modes(root: nn.Module) -> Iterator[None]:
    """Restore each submodule's train or eval mode at the end of the block."""
    modes = [(module, module.training) for module in root.modules()]
    try:
        yield
    finally:
        for module, training in modes:  # Parents come first, since `train` also sets the children's modes.
            if module.training != training or overrides_method(module, "train"):
                module.train(training)


class MergingLayers:
    """The merging layers of one module. It is false if there are none."""

    def __init__(self, root: nn.Module) -> None:
        self._layers = [layer for layer in root.modules() if _merged_into(layer)]
        self._modes: list[tuple[nn.Module, bool]] = []  # The modes that `unmerge` has changed.

    def __bool__(self) -> bool:
        return bool(self._layers)

    def frozen_weights(self) -> list[torch.Tensor]:
        return [each for layer in self._layers for each in _merged_into(layer)]

    def unmerge(self) -> None:
        """Put the layers into train mode, until `restore_modes` is called."""
        for layer in self._layers:
            if not layer.training:
                self._modes += [(module, module.training) for module in layer.modules()]
                layer.train()

    def restore_modes(self) -> None:
        modes, self._modes = self._modes, []
        for module, training in modes:
            module.train(training)
