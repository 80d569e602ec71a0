"""Works out which rows to write and which to delete, a partition at a time."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedring._core import PARTITIONS, SavedTables

_MOST_KEYS_HELD = 8_000_000
_KEYS_AT_ONCE = 100_000


class Change(NamedTuple):
    table: str
    keys: NDArray[np.int64]
    rows: NDArray[Any]
    """Each row is one item of raw bytes."""
    deleted: NDArray[np.int64]


def changes_after(saved: SavedTables, after: int) -> Iterator[Change]:
    """Yield what the rounds after that one have changed. After round 0, that is every row."""
    widths = {table: 4 * dim for table, (dim, _, _) in saved.tables().items()}
    for partition in range(PARTITIONS):
        for table, (keys, rows, evicted) in saved.read(partition, after).items():
            yield Change(
                table,
                np.frombuffer(keys, np.int64),
                np.frombuffer(rows, f"V{widths[table]}"),
                np.frombuffer(evicted, np.int64),
            )


def differences(old: SavedTables, new: SavedTables) -> Iterator[Change]:
    """Compare all rows of two snapshots of the same tables."""
    for before, now in zip(changes_after(old, 0), changes_after(new, 0), strict=True):
        _, in_before, in_now = np.intersect1d(before.keys, now.keys, assume_unique=True, return_indices=True)
        differs = np.ones(len(now.keys), bool)
        differs[in_now] = before.rows[in_before] != now.rows[in_now]
        yield Change(now.table, now.keys[differs], now.rows[differs], np.delete(before.keys, in_before))


def deletions(saved: SavedTables, found: Iterable[tuple[str, int]]) -> Iterator[Change]:
    """Yield those of the `found` tables and keys that the snapshot lacks."""
    held: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for count, (table, key) in enumerate(found, 1):
        held[table].append(key)
        if count % _MOST_KEYS_HELD == 0:
            yield from _lacking(saved, {table: np.frombuffer(keys, np.int64) for table, keys in held.items()})
            held.clear()
    if held:
        yield from _lacking(saved, {table: np.frombuffer(keys, np.int64) for table, keys in held.items()})


def _lacking(saved: SavedTables, found: dict[str, NDArray[np.int64]]) -> Iterator[Change]:
    lacks = {}
    for table, keys in found.items():
        keys.sort()
        lacks[table] = np.append(True, keys[1:] != keys[:-1])  # A scan may give a key again.
    for change in changes_after(saved, 0):
        if (keys := found.get(change.table, change.deleted)).size:
            places = np.searchsorted(keys, change.keys).clip(max=len(keys) - 1)
            lacks[change.table][places[keys[places] == change.keys]] = False
    for table, keys in found.items():
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            part = slice(first, first + _KEYS_AT_ONCE)
            yield Change(table, keys[:0], np.empty(0, "V1"), keys[part][lacks[table][part]])
