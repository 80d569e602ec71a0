"""Nested state as bytes, without pickle: a little-endian u64 length, that much JSON, and the tensors' numbers.

In the JSON, every object has one key, which names a container, a tensor or something that cannot travel.
"""

import collections
import json
import math
import numbers
from collections.abc import Callable
from typing import Any

import torch

from fedring._errors import InputError, RunError

_LENGTH_BYTES = 8
_ALIGNMENT = 16
_MAPPINGS: dict[str, type] = {"Counter": collections.Counter, "OrderedDict": collections.OrderedDict, "dict": dict}
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _tensor_in(data: memoryview, offset: int, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    if math.prod(shape) == 0:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(data, dtype=dtype, count=math.prod(shape), offset=offset).view(shape)


def encode(state: object, allocate: Callable[[int], memoryview]) -> None:
    """Equal states give equal bytes."""
    tensors: list[tuple[int, torch.Tensor]] = []
    size = 0

    def describe(value: object, path: str) -> object:
        nonlocal size
        if value is None or isinstance(value, (bool, str)):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            tensors.append((size, value))
            size += _aligned(value.nbytes)
            return {"tensor": [tensors[-1][0], str(value.dtype).removeprefix("torch."), list(value.shape)]}
        for name, kind in _MAPPINGS.items():
            if isinstance(value, dict) and isinstance(value, kind):
                return {name: [[describe(k, path), describe(v, f"{path}[{k!r}]")] for k, v in value.items()]}
        for name, kind in _SEQUENCES.items():
            if isinstance(value, (list, tuple, set)) and isinstance(value, kind):
                return {name: [describe(item, f"{path}[{i}]") for i, item in enumerate(value)]}
        if callable(value) or isinstance(value, (torch.dtype, torch.device)):
            return {"own": None}
        raise InputError(f"{path} is a {type(value).__name__}, which cannot be sent to a ring-mate without pickle")

    header = json.dumps(describe(state, "join's arguments")).encode()
    header = header.ljust(_aligned(_LENGTH_BYTES + len(header)) - _LENGTH_BYTES)
    start = _LENGTH_BYTES + len(header)
    data = allocate(start + size)
    data[:start] = len(header).to_bytes(_LENGTH_BYTES, "little") + header
    for offset, tensor in tensors:
        _tensor_in(data, start + offset, tensor.dtype, list(tensor.shape)).copy_(tensor.detach())
        end = start + offset + tensor.nbytes
        data[end : _aligned(end)] = bytes(_aligned(end) - end)


def decode(data: memoryview, own: object) -> Any:
    """Functions cannot travel, so each is taken from its place in `own`. The result does not refer to `data`."""
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")

    def build(node: Any, mine: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((name, content),) = node.items()
        if name == "own":
            return mine
        if name == "tensor":
            offset, dtype, shape = content
            return _tensor_in(data, start + offset, vars(torch)[dtype], shape).clone()
        if name in _MAPPINGS:
            known = mine if isinstance(mine, dict) else {}
            pairs = [(build(key, None), value) for key, value in content]
            return _MAPPINGS[name]({key: build(value, known.get(key)) for key, value in pairs})
        known = dict(enumerate(mine)) if isinstance(mine, (list, tuple)) else {}
        return _SEQUENCES[name](build(item, known.get(i)) for i, item in enumerate(content))

    try:
        return build(json.loads(bytes(data[_LENGTH_BYTES:start])), own)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise RunError(f"a ring-mate's optimiser state cannot be read: {error}") from None
