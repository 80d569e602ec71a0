"""Counting a batch's samples, and keeping one's place in a loader from round to round."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from fedring._errors import InputError

Batch = TypeVar("Batch")


def _first_shape(batch: object) -> Sequence[int] | None:
    if hasattr(batch, "shape"):
        shape: Sequence[int] = batch.shape
        return shape
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if not isinstance(batch, (list, tuple)):
        return None
    return next((shape for shape in map(_first_shape, batch) if shape is not None), None)


def leading_dimension(batch: object) -> int:
    shape = _first_shape(batch)
    if not shape:
        found = "no tensor" if shape is None else "a scalar first"
        raise InputError(f"a batch has {found}, so its samples cannot be counted; pass batches a `count`")
    return shape[0]


def _endlessly(loader: Iterable[Batch]) -> Iterator[Batch]:
    has_batches = True
    while has_batches:
        has_batches = False
        for batch in loader:
            has_batches = True
            yield batch


class Bookmarks:
    """A loader that a round does not use is forgotten, and its workers with it."""

    def __init__(self) -> None:
        # The loader is kept too, so that no other object can get its id.
        self._last_round: dict[int, tuple[object, Iterator[Any]]] = {}
        self._this_round: dict[int, tuple[object, Iterator[Any]]] = {}

    def resume(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        key = id(loader)
        if self._last_round and key not in self._last_round and key not in self._this_round:
            warnings.warn("this loader starts afresh, as it is not the last round's object", stacklevel=3)
        return self._this_round.setdefault(key, self._last_round.get(key, (loader, _endlessly(loader))))[1]

    def next_round(self) -> None:
        self._last_round, self._this_round = self._this_round, {}
