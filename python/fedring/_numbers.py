"""Turns whatever numbers a script has into a NumPy array."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fedring._errors import InputError


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any, what: str) -> np.ndarray[Any, Any]:
    """Return an array of booleans, integers or floats. A float of any width becomes one of 64 bits."""
    if is_tensor(value):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biu":
            return array
        if np.can_cast(array.dtype, np.float64, "same_kind"):
            return array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"{what} is a {type(value).__name__} that is not made of real numbers in one shape")
