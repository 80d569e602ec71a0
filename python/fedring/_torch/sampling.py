"""Gets the size of each batch from a DataLoader's sampler, and saves the state that decides the order of batches."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from fedring._counting import CountedBatch

_WRAPPED = ("iterable", "base_dataloader")  # The attributes in which tqdm and Accelerate hold a loader.
_PARTS = (*_WRAPPED, "sampler", "batch_sampler")
_STATE = ("generator", "epoch", "iteration")


def _parts_of(part: object) -> Iterator[object]:
    yield part
    for name in _PARTS:
        if (inner := getattr(part, "__dict__", {}).get(name)) is not None:
            yield from _parts_of(inner)


class _SizeRecorder:
    """Stands in for a batch sampler during one pass, and notes the size of each batch that the loader asks for."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler = sampler
        self.sizes: collections.deque[int | None] = collections.deque()
        self.indices: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        self.sizes.clear()
        self.indices = map(self._record, self._sampler)
        return self.indices

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_sampler"), name)

    def _record(self, indices: Any) -> Any:
        self.sizes.append(len(indices) if hasattr(indices, "__len__") else None)
        return indices


class Sampling:
    """The sampling of one DataLoader. `outer` is what the script iterates over: the loader, or a wrapper around it."""

    def __init__(self, outer: Iterable[Any], loader: DataLoader[Any]) -> None:
        self._outer = outer
        self._loader = loader
        self._first_state = self.state()
        self._knows_sizes = (
            loader.batch_sampler is not None
            and not isinstance(loader.dataset, IterableDataset)
            and type(loader).__iter__ is DataLoader.__iter__
            and getattr(loader, "in_order", True)
        )

    @staticmethod
    def of(outer: Any) -> Sampling | None:
        loader = outer
        while inner := [vars(loader)[name] for name in _WRAPPED if name in getattr(loader, "__dict__", {})]:
            loader = inner[0]
        return Sampling(outer, loader) if isinstance(loader, DataLoader) else None

    def batches(self) -> Iterator[CountedBatch]:
        return self.skipping(0)[0]

    def skipping(self, count: int) -> tuple[Iterator[CountedBatch], int]:
        """Begin a pass, and skip `count` batches without loading them if that is possible.

        Return the pass, and the number of batches that the caller still has to load and discard. Workers draw random
        numbers as they load, so a loader with workers has to load every batch again.
        """
        if not self._knows_sizes:
            return ((batch, None) for batch in self._outer), count
        assert self._loader.batch_sampler is not None
        recorder = _SizeRecorder(self._loader.batch_sampler)
        with self._recording(recorder):
            batches = iter(self._outer)
        if self._outer is self._loader and self._loader.num_workers == 0:
            for _ in range(count):
                next(recorder.indices, None)
            recorder.sizes.clear()
            count = 0
        return self._counted(batches, recorder), count

    def _counted(self, batches: Iterator[Any], recorder: _SizeRecorder) -> Iterator[CountedBatch]:
        with self._recording(recorder):  # A wrapper begins the loader's pass only when it is asked for a batch.
            first = [batch for _, batch in zip(range(1), batches, strict=False)]
        while first:
            yield first.pop(), recorder.sizes.popleft() if recorder.sizes else None
        for batch in batches:
            yield batch, recorder.sizes.popleft() if recorder.sizes else None

    @contextmanager
    def _recording(self, recorder: _SizeRecorder) -> Iterator[None]:
        attributes = vars(self._loader)  # A DataLoader forbids assigning to its batch_sampler.
        sampler, attributes["batch_sampler"] = attributes["batch_sampler"], recorder
        if self._loader._iterator is not None:
            self._loader._iterator._index_sampler = recorder
        try:
            yield
        finally:
            attributes["batch_sampler"] = sampler

    def state(self) -> dict[str, Any]:
        """Return the states of the generators and the epoch counters that the loader and its samplers hold."""
        state: dict[str, Any] = {}
        for key, part, name in self._fields():
            value = vars(part)[name]
            state[key] = value.get_state() if isinstance(value, torch.Generator) else value
        state["has_workers"] = self._loader._iterator is not None
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        # Persistent workers draw their seed once, when they start.
        if state["has_workers"] and self._loader._iterator is None:
            with torch.random.fork_rng(devices=[]):
                iter(self._loader)
        elif not state["has_workers"]:
            self._loader._iterator = None
        for key, part, name in self._fields():
            if key in state and isinstance(generator := vars(part)[name], torch.Generator):
                generator.set_state(state[key])
            elif key in state:
                vars(part)[name] = state[key]

    def snapshot(self) -> dict[str, Any]:
        return {"first": self._first_state, "last": self.state()}

    def restore(self, saved: dict[str, Any]) -> None:
        """Restore the saved state, except for values that the script sets, as with `sampler.set_epoch(rnd.number)`.

        A value counts as set by the script if it differs from the first value that the saved run saw.
        """
        own, self._first_state = self._first_state, saved["first"]
        untouched = {key for key, value in own.items() if _are_equal(value, saved["first"].get(key))}
        self.set_state({key: value for key, value in saved["last"].items() if key in untouched or key == "has_workers"})

    def rewind(self) -> None:
        self.set_state({key: value for key, value in self._first_state.items() if not key.endswith("epoch")})

    def _fields(self) -> Iterator[tuple[str, object, str]]:
        for number, part in enumerate(_parts_of(self._outer)):
            for name in _STATE:
                if isinstance(getattr(part, "__dict__", {}).get(name), (int, torch.Generator)):
                    yield f"{number}.{name}", part, name


def _are_equal(first: object, second: object) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return torch.equal(first, second)
    return type(first) is type(second) and first == second
