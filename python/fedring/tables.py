"""Embedding tables outside a job: reading an export to serve a model, and giving a new job its first rows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedring import _core
from fedring._errors import InputError
from fedring._table_file import FileTables

if TYPE_CHECKING:
    import torch

__all__ = ["Reader", "import_rows", "load"]

_NUMBERS_AT_ONCE = 1 << 20


class _Source(Protocol):
    def names(self) -> list[str]: ...

    def dim(self, table: str) -> int: ...

    def rule(self, table: str) -> tuple[int, float]:
        """Return the seed and the standard deviation of a row's first values."""

    def find(self, table: str, keys: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """Return which keys have a row, and those rows."""


class Reader:
    """Reads the tables of an export.

    source: a file that `fedring export` has written, or a URL such as "redis://HOST:PORT".
    job: the job's name, for Redis.
    """

    def __init__(self, source: str | os.PathLike[str], job: str | None = None) -> None:
        self._source: _Source
        if ("://" in os.fspath(source)) != bool(job):
            raise InputError("`job` goes with a redis:// source, and names the job that has trained the tables")
        if job:
            from fedring._redis.reader import RedisTables

            self._source = RedisTables(os.fspath(source), job)
        else:
            self._source = FileTables(source)
        self.dims = {name: self._source.dim(name) for name in self._source.names()}
        """The length of each table's rows, by the table's name."""

    def rows(self, table: str, keys: Any) -> NDArray[np.float32]:
        """Return a row for each key, along a new last axis. A key that was never trained has its first values."""
        if table not in self.dims:
            raise InputError(f'the export has no table "{table}"; it has {", ".join(self.dims) or "none"}')
        asked, dim = _as_keys(table, keys), self.dims[table]
        distinct, places = np.unique(asked, return_inverse=True)
        is_found, found = self._source.find(table, distinct)
        rows = np.empty((len(distinct), dim), np.float32)
        rows[is_found] = found
        if not is_found.all():
            first = _core.first_values(distinct[~is_found], dim, *self._source.rule(table))
            rows[~is_found] = np.frombuffer(first, np.float32).reshape(-1, dim)
        return rows[places.ravel()].reshape(*asked.shape, dim)


def load(model: torch.nn.Module, *sources: str | os.PathLike[str], job: str | None = None) -> None:
    """Have each `fedring.Embedding` of the model look its rows up in an export, for inference.

    sources: files or Redis URLs. Each table is taken from the first source that has a table of its name.
    job: the job's name, for Redis.
    """
    from fedring._torch.tables import Tables

    readers = [Reader(each, job if "://" in os.fspath(each) else None) for each in sources]
    chosen = {}
    for module, name in Tables(model).first_names().items():
        reader = next((each for each in readers if name in each.dims), None)
        if reader is None:
            found = ", ".join(table for each in readers for table in each.dims) or "none"
            raise InputError(f'no export has table "{name}"; they have {found}')
        if reader.dims[name] != module.dim:
            raise InputError(f'table "{name}" has rows of {module.dim}, and its export has rows of {reader.dims[name]}')
        chosen[module] = partial(reader.rows, name)
    if not chosen:
        raise InputError("the model has no fedring.Embedding")
    for module, read in chosen.items():
        module._read_export = read


def import_rows(out: str | os.PathLike[str], table: str, keys: Any, values: Any, *, site: str | None = None) -> None:
    """Have a table of a new job start from these rows. Call it where the job's aggregator will run.

    out: the new job's output folder.
    table: the name of the table's module in the model.
    keys: an integer for each row, such as the ids of a vocabulary.
    values: an array or a tensor with a row for each key, such as the `weight` of an `nn.Embedding`.
    site: for a local table, its realm, or its trainer's id if the job has no ring. Call it at that site.
    """
    if isinstance(keys, Mapping | Set):
        raise InputError(
            f'table "{table}" was given a {type(keys).__name__}; expected its keys in the order of the rows'
        )
    keys = keys if hasattr(keys, "shape") or isinstance(keys, Sequence) else list(keys)
    values = values if hasattr(values, "shape") else np.asarray(values)
    if len(values.shape) != 2 or len(keys) != values.shape[0]:
        raise InputError(
            f'table "{table}" was given {len(keys)} keys and values of shape {tuple(values.shape)}; '
            "expected a row for each key"
        )
    draft = _core.TableImport(out, site or "", table, values.shape[1], skips_repeats=False)
    for first in range(0, len(keys), at_once := _NUMBERS_AT_ONCE // values.shape[1]):
        part = values[first : first + at_once]
        part = part.detach().cpu().float() if hasattr(part, "detach") else part
        draft.add(_as_keys(table, keys[first : first + at_once]), np.ascontiguousarray(part, np.float32))
    draft.write_draft()
    draft.publish()


def _as_keys(table: str, keys: Any) -> NDArray[np.int64]:
    array = np.asarray(keys.cpu() if hasattr(keys, "cpu") else keys)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f'table "{table}" was given keys of type {array.dtype}; expected integers of 64 bits')
    return np.asarray(array, np.int64, order="C")
