"""Handles buffers that get their shape only when the model runs, although all sites must agree on shapes at join.

Such a buffer has a *placeholder* of the agreed shape, which is sent and received instead of the buffer.
"""

from __future__ import annotations

import math

import torch

from fedring._torch.names import Slot

# The buffers of a fake quantiser, and their values before it has observed anything.
_OBSERVED = "activation_post_process.min_val"
_UNOBSERVED = {_OBSERVED: math.inf, "activation_post_process.max_val": -math.inf, "scale": 1, "zero_point": 0}


class Placeholders:
    """The placeholders of one module.

    A weight quantiser has one value for each channel. The final shape of its buffers is therefore known ahead, and they
    are averaged like other buffers. Any other buffer that changes its shape stays at its site from then on.
    """

    def __init__(self, root: torch.nn.Module, slots: dict[str, Slot]) -> None:
        self._slots = slots
        # By name: a buffer's agreed shape, and the buffer when it was last sent.
        self._last: dict[str, tuple[torch.Size, torch.Tensor]] = {}
        # The placeholders of each quantiser that has observed nothing.
        self._unobserved: dict[str, dict[str, torch.Tensor]] = {}
        self.reshaped: dict[str, torch.Tensor] = {}
        layers = {
            id(layer.weight_fake_quant): layer for layer in root.modules() if "weight_fake_quant" in layer._modules
        }
        for name, slot in slots.items():
            prefix = name.removesuffix("scale")
            observed = slots.get(prefix + _OBSERVED) if id(slot.module) in layers and name != prefix else None
            if observed and observed.get().numel() == 0:
                channels = layers[id(slot.module)].get_parameter("weight").shape[getattr(slot.module, "ch_axis", 0)]
                self._unobserved[prefix + _OBSERVED] = {
                    prefix + key: slots[prefix + key].get().new_full((channels,), value)
                    for key, value in _UNOBSERVED.items()
                }

    def __bool__(self) -> bool:
        return bool(self._unobserved or self.reshaped)

    def put_into(self, tensors: dict[str, torch.Tensor], buffers: list[str]) -> None:
        self._unobserved = {key: each for key, each in self._unobserved.items() if tensors[key].numel() == 0}
        for placeholders in self._unobserved.values():
            tensors.update(placeholders)
        for name in buffers:
            shape, last = self._last.get(name, (tensors[name].shape, tensors[name]))
            if name not in self.reshaped and shape != tensors[name].shape:
                self.reshaped[name] = last.detach().clone() if last.shape == shape else last.new_zeros(shape)
            self._last[name] = shape, tensors[name]
        tensors.update(self.reshaped)

    def receive(self) -> None:
        """Give each quantiser that has observed nothing at this site the values that the other sites have observed."""
        for key, placeholders in self._unobserved.items():
            if placeholders[key].isfinite().any() and self._slots[key].get().numel() == 0:
                for name, tensor in placeholders.items():
                    self._slots[name].get().resize_(tensor.shape).copy_(tensor)
