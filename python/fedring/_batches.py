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


class _Place:
    """In a loader. It keeps the loader, so that no other object can get its id."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader = loader
        self._pass: Iterator[Any] = iter(())

    def batches(self, wraps: bool) -> Iterator[Any]:
        """A pass that is over starts again for the first batch, and with `wraps` for the others too."""
        may_start = True
        while True:
            for batch in self._pass:
                may_start = wraps
                yield batch
            if not may_start:
                return
            may_start = False
            self._pass = iter(self._loader)


class Bookmarks:
    """A loader is forgotten, and its workers with it, after a round that uses only others."""

    def __init__(self) -> None:
        self._earlier: dict[int, _Place] = {}
        self._this_round: dict[int, _Place] = {}

    def resume(self, loader: Iterable[Batch], wraps: bool) -> Iterator[Batch]:
        key = id(loader)
        if self._earlier and key not in self._earlier and key not in self._this_round:
            warnings.warn(
                "this loader starts again at its first batch, as it is not the last round's object; "
                "put enumerate, zip or tqdm around rnd.batches(loader) and not inside it",
                stacklevel=3,
            )
        return self._this_round.setdefault(key, self._earlier.get(key) or _Place(loader)).batches(wraps)

    def next_round(self) -> None:
        if self._this_round:
            self._earlier, self._this_round = self._this_round, {}
