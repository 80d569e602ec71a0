"""Converts the arguments and the result of `Run.sum`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedring._core import Summand, Trainer
from fedring._numbers import as_array, is_tensor


class Totals(dict[str, Any]):
    """The result of `Run.sum`: each of its arguments, added up over the trainers."""

    trainers: list[str]
    """The ids of the trainers whose numbers are in the totals, such as "eu/0"."""


def sum_over_trainers(trainer: Trainer, values: Mapping[str, Any]) -> Totals:
    arrays = {name: as_array(value, f'"{name}" of the sum') for name, value in values.items()}
    result = trainer.sum(
        {
            name: Summand(array.shape, array.astype(np.float64).ravel().tolist(), array.dtype.kind != "f")
            for name, array in arrays.items()
        }
    )
    sums = result.sums
    totals = Totals({name: _like(values[name], sums[name], array.shape) for name, array in arrays.items()})
    totals.trainers = result.trainers
    return totals


def _like(own: Any, total: Summand, shape: tuple[int, ...]) -> Any:
    """Data that is normalised by a total keeps its type, so floats of up to 32 bits give 32 bits, if the total fits."""
    own_type = getattr(own, "dtype", None)
    is_narrow = "float" in str(own_type) and getattr(own_type, "itemsize", 8) <= 4
    array = np.array(total.values)
    if total.is_integer:
        array = array.astype(np.int64)
    elif is_narrow and np.abs(array).max(initial=0) <= np.finfo(np.float32).max:
        array = array.astype(np.float32)
    if is_tensor(own):
        return sys.modules["torch"].from_numpy(array.reshape(shape)).to(own.device)
    return array.reshape(shape) if shape else array.item()
