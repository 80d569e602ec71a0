"""Reads rows from a file that `fedring export` has written. The file is mapped, and only its keys take memory."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedring._errors import MALFORMED, InputError

_VERSION = 2


class FileTables:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._sorted: dict[str, tuple[NDArray[np.int64], NDArray[np.intp]]] = {}
        try:
            data = np.memmap(path, np.uint8, "r")
            start = 8 + int(data[:8].view("<u8")[0])
            if start > min(len(data), 100_000_000):
                raise ValueError("it has no header")
            header = json.loads(data[8:start].tobytes())
            metadata = header.get("__metadata__", {})
            if int(metadata.get("fedring.version", 1)) > _VERSION:
                raise ValueError("it is of a later release; upgrade fedring")
            names = [name.removesuffix(".keys") for name in header if name.endswith(".keys")]
            self._keys = {name: _tensor(data[start:], header[f"{name}.keys"], "I64", "<i8") for name in names}
            self._values = {name: _tensor(data[start:], header[f"{name}.values"], "F32", "<f4") for name in names}
            if any(keys.ndim != 1 or self._values[name].shape[:-1] != keys.shape for name, keys in self._keys.items()):
                raise ValueError("it lacks a row for each key")
            ruled = [name for name in names if f"{name}.seed" in metadata]
            self._rules = {name: (int(metadata[f"{name}.seed"]), float(metadata[f"{name}.std"])) for name in ruled}
        except (OSError, *MALFORMED) as error:
            raise InputError(f"{path}: expected a file that fedring export has written: {error}") from None

    def names(self) -> list[str]:
        return list(self._keys)

    def dim(self, table: str) -> int:
        return int(self._values[table].shape[1])

    def rule(self, table: str) -> tuple[int, float]:
        if table not in self._rules:
            raise InputError(
                f'{self._path}: it does not say what table "{table}" gives an untrained key; export it again'
            )
        return self._rules[table]

    def find(self, table: str, keys: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        if table not in self._sorted:
            order = np.argsort(self._keys[table])
            self._sorted[table] = self._keys[table][order], order
        known, order = self._sorted[table]
        places = np.searchsorted(known, keys)
        is_found = places != np.searchsorted(known, keys, "right")
        return is_found, self._values[table][order[places[is_found]]]


def _tensor(data: NDArray[np.uint8], entry: dict[str, Any], name: str, dtype: str) -> NDArray[Any]:
    if entry["dtype"] != name:
        raise ValueError(f"a tensor is {entry['dtype']}, and not {name}")
    begin, end = entry["data_offsets"]
    return np.asarray(data[begin:end]).view(dtype).reshape(entry["shape"])
