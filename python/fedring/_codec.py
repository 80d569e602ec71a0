"""Encodes nested state, such as a `state_dict`, as bytes and without pickle.

The bytes are a little-endian u64 length, a JSON header of that length, and the contents of the arrays. The header and
each array are padded to end at a multiple of 16 bytes.

Every JSON object in the header has one key, which gives the kind of a value: a container, an array, or "own". "own"
stands for a function, a dtype or a device. Those are not stored, and the reader keeps its own.
"""

import collections
import json
import math
import numbers
import sys
from collections.abc import Callable, Iterable
from typing import Any

from fedring._errors import MALFORMED, InputError, RunError

Allocate = Callable[[int], memoryview]

_LENGTH_BYTES = 8
_ALIGNMENT = 16
_MAPPINGS: dict[str, type] = {"Counter": collections.Counter, "OrderedDict": collections.OrderedDict, "dict": dict}
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


def is_a(value: object, library: str, *kinds: str) -> bool:
    """Like `isinstance(value, library.kind)` for any of `kinds`, but without importing the library."""
    module = sys.modules.get(library)
    return module is not None and issubclass(type(value), tuple(getattr(module, kind) for kind in kinds))


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _tensor_in(data: memoryview, offset: int, dtype: str, shape: list[int]) -> Any:
    import torch

    if math.prod(shape) == 0:
        return torch.empty(shape, dtype=vars(torch)[dtype], device="cpu")
    return torch.frombuffer(data, dtype=vars(torch)[dtype], count=math.prod(shape), offset=offset).view(shape)


def _array_in(data: memoryview, offset: int, dtype: str, shape: list[int]) -> Any:
    import numpy

    return numpy.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)


def _parts_of_jax(array: Any) -> list[object]:
    """Return the bytes, dtype and shape of an array, or of a random key's data, and whether it is a key."""
    jax = sys.modules["jax"]
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    numbers = jax.random.key_data(array) if is_key else array
    return [numbers.tobytes(), numbers.dtype.name, list(numbers.shape), is_key]


def _jax_from(data: bytes, dtype: str, shape: list[int], is_key: bool) -> Any:
    jax = sys.modules["jax"]
    numbers = jax.numpy.frombuffer(data, jax.numpy.dtype(dtype)).reshape(shape)
    return jax.random.wrap_key_data(numbers) if is_key else numbers


def _parts_of_shard(sharded: Any) -> list[object]:
    """Return a DTensor's local tensor, its mesh's ranks, the axis that each axis of the mesh cuts, and its shape."""
    axes = [None if each.is_replicate() else each.dim for each in sharded.placements]
    return [sharded.detach().to_local(), sharded.device_mesh.mesh.tolist(), axes, list(sharded.shape)]


def _shard_from(meshes: Iterable[Any], local: Any, ranks: list[Any], axes: list[int | None], shape: list[int]) -> Any:
    mesh = next((each for each in meshes if each.mesh.tolist() == ranks), None)
    if mesh is None:
        return None
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard

    placements = [Replicate() if axis is None else Shard(axis) for axis in axes]
    whole = torch.empty(shape, device="meta")
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())


class _Encoder:
    def __init__(self) -> None:
        self.arrays: list[tuple[int, str, Any]] = []  # (offset, dtype, array)
        self.size = 0

    def describe(self, value: Any, path: tuple[object, ...]) -> object:
        """Return the JSON form of `value`, and reserve room for its arrays. `path` is for error messages."""
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, dict):
            name = next(name for name, kind in _MAPPINGS.items() if isinstance(value, kind))
            return {name: [[self.describe(k, path), self.describe(v, (*path, k))] for k, v in value.items()]}
        if isinstance(value, (list, tuple, set)):
            name = next(name for name, kind in _SEQUENCES.items() if isinstance(value, kind))
            return {name: [self.describe(item, (*path, i)) for i, item in enumerate(value)]}
        if isinstance(value, collections.deque):
            return {"deque": [self.describe(list(value), path), value.maxlen]}
        if isinstance(value, bytes):
            return {"bytes": [self._place(memoryview(value), "bytes"), len(value)]}
        if is_a(value, "numpy", "ndarray") and value.dtype.kind in "biufc":
            return {"array": [self._place(value, value.dtype.str), value.dtype.str, list(value.shape)]}
        if is_a(value, "jax", "Array"):
            return {"jax": self.describe(_parts_of_jax(value), path)}
        if is_a(value, "torch.distributed.tensor", "DTensor"):
            return {"shard": self.describe(_parts_of_shard(value), path)}
        if is_a(value, "torch", "Tensor") and value.is_sparse:
            value = value.coalesce()
            return {"sparse": self.describe([value.indices(), value.values(), list(value.shape)], path)}
        if is_a(value, "torch", "Tensor") and value.layout == sys.modules["torch"].strided and not value.is_quantized:
            dtype = str(value.dtype).removeprefix("torch.")
            return {"tensor": [self._place(value, dtype), dtype, list(value.shape)]}
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if is_a(value, "numpy", "bool_"):
            return bool(value)
        if callable(value) or is_a(value, "torch", "dtype", "device"):
            return {"own": None}
        place = "".join(f"[{key!r}]" for key in path)
        raise InputError(f"the state's {place} is a {type(value).__name__}, which cannot be saved without pickle")

    def _place(self, array: Any, dtype: str) -> int:
        self.arrays.append((self.size, dtype, array))
        self.size += _aligned(array.nbytes)
        return self.arrays[-1][0]


def is_storable(value: object) -> bool:
    try:
        _Encoder().describe(value, ())
    except InputError:
        return False
    return True


def encode(state: object, allocate: Allocate) -> None:
    """Write `state` into the buffer that `allocate(size)` returns. Equal states give equal bytes."""
    encoder = _Encoder()
    header = json.dumps(encoder.describe(state, ())).encode()
    header = header.ljust(_aligned(_LENGTH_BYTES + len(header)) - _LENGTH_BYTES)
    start = _LENGTH_BYTES + len(header)
    data = allocate(start + encoder.size)
    data[:start] = len(header).to_bytes(_LENGTH_BYTES, "little") + header
    for offset, dtype, array in encoder.arrays:
        end = start + offset + array.nbytes
        if isinstance(array, memoryview):
            data[start + offset : end] = array
        elif is_a(array, "numpy", "ndarray"):
            _array_in(data, start + offset, dtype, list(array.shape))[...] = array
        else:
            _tensor_in(data, start + offset, dtype, list(array.shape)).copy_(array.detach())
        data[end : _aligned(end)] = bytes(_aligned(end) - end)


def decode(data: memoryview, own: object, meshes: Iterable[Any] = ()) -> Any:
    """Return the state that `data` encodes. The result shares no memory with `data`.

    `own` is the reader's current state. A value that was not stored, such as a function, is taken from the same
    position in `own`, and so is the class of a named tuple. A DTensor becomes None unless `meshes` has its mesh.
    """
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")

    def build(node: Any, mine: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((name, content),) = node.items()
        match name:
            case "own":
                return mine
            case "bytes":
                return bytes(data[start + content[0] :][: content[1]])
            case "array":
                return _array_in(data, start + content[0], *content[1:]).copy()
            case "tensor":
                return _tensor_in(data, start + content[0], *content[1:]).clone()
            case "jax":
                return _jax_from(*build(content, None))
            case "shard":
                return _shard_from(meshes, *build(content, None))
            case "sparse":
                return sys.modules["torch"].sparse_coo_tensor(*build(content, None), check_invariants=True)
            case "deque":
                return collections.deque(build(content[0], None), content[1])
        if name in _MAPPINGS:
            known = mine if isinstance(mine, dict) else {}
            pairs = [(build(key, None), value) for key, value in content]
            return _MAPPINGS[name]({key: build(value, known.get(key)) for key, value in pairs})
        known = dict(enumerate(mine)) if isinstance(mine, (list, tuple)) else {}
        items = [build(item, known.get(i)) for i, item in enumerate(content)]
        return type(mine)(*items) if name == "tuple" and hasattr(mine, "_fields") else _SEQUENCES[name](items)

    try:
        return build(json.loads(bytes(data[_LENGTH_BYTES:start])), own)
    except (*MALFORMED, RuntimeError, SyntaxError) as error:  # NumPy parses a part of a dtype as Python.
        raise RunError(f"a saved state, or another member's, cannot be read: {error}") from None
