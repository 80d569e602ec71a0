"""A script's loaders: their batches with the sizes that a sampler knows, and the place that each has reached.

A place is saved as the random state from which the loader's pass began, and the number of batches taken since. After a
restart the pass is begun again from that state, and so many batches are skipped.
"""

from __future__ import annotations

import gc
import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fedring._snapshots import Generators

if TYPE_CHECKING:
    from fedring._torch.sampling import Sampling

Sized = tuple[Any, int | None]
"""A batch, and its samples if the loader knows them."""


def _sampling_of(loader: object) -> Sampling | None:
    if "torch" not in sys.modules:
        return None
    from fedring._torch.sampling import Sampling

    return Sampling.of(loader)


class _Reader:
    """Reads one loader. It keeps the loader, so that no other object can get its id."""

    def __init__(self, loader: Iterable[Any], generators: Generators) -> None:
        self.loader = loader
        self.sampling = _sampling_of(loader)
        self.has_place = False
        self.is_reused: bool | None = None
        """Whether the script keeps its loader from round to round. That is unknown in the first."""
        self._generators = generators
        self._pass: Iterator[Sized] = iter(())
        self._pass_began: dict[str, Any] | None = None
        self._taken = 0

    def whole_pass(self) -> Iterator[Sized]:
        return self.sampling.batches() if self.sampling else ((batch, None) for batch in self.loader)

    def carry_on(self, wraps: bool) -> Iterator[Sized]:
        """A pass that is over starts again for the first batch, and with `wraps` for the others too."""
        self.has_place = may_start = True
        while True:
            for sized in self._pass:
                may_start = wraps
                self._taken += 1
                yield sized
            if not may_start or (self._pass_began and isinstance(self.loader, Iterator)):
                return
            may_start = False
            self._pass_began, self._taken = self._random_state(), 0
            self._pass = self.whole_pass()

    def snapshot(self) -> dict[str, Any]:
        return {
            "is_reused": self.is_reused,
            "sampling": self.sampling and self.sampling.snapshot(),
            "pass_began": self._pass_began,
            "taken": self._taken,
        }

    def restore(self, saved: dict[str, Any], note_progress: Callable[[], None]) -> None:
        self.is_reused = saved["is_reused"]
        generators = self._generators.snapshot()
        if self.sampling and saved["sampling"]:
            self.sampling.restore(saved["sampling"])
        if saved["pass_began"]:
            now = self._random_state()
            self._set_random_state(saved["pass_began"])
            self._pass_began, self._taken = saved["pass_began"], saved["taken"]
            self._pass, to_load = (
                self.sampling.skipping(self._taken) if self.sampling else (self.whole_pass(), self._taken)
            )
            for _ in itertools.islice(self._pass, to_load):
                note_progress()
            self._set_random_state(now)
        self._generators.restore(generators)

    def _random_state(self) -> dict[str, Any]:
        return {"generators": self._generators.snapshot(), "sampling": self.sampling and self.sampling.state()}

    def _set_random_state(self, state: dict[str, Any]) -> None:
        self._generators.restore(state["generators"])
        if self.sampling and state["sampling"]:
            self.sampling.set_state(state["sampling"])


class Loaders:
    """A loader is forgotten, and its workers with it, after a round that uses only others.

    A restarted script has other objects, so saved places go to its loaders in the order in which a round uses them.
    """

    def __init__(self, generators: Generators) -> None:
        self._generators = generators
        self._earlier: dict[int, _Reader] = {}
        self._this_round: dict[int, _Reader] = {}
        self._saved: list[dict[str, Any]] = []  # Until a round has used a loader.
        self._older_objects: list[object] = []

    def whole_pass(self, loader: Iterable[Any], note_progress: Callable[[], None]) -> Iterator[Sized]:
        if id(loader) not in self._this_round and _sampling_of(loader) is None:
            return ((batch, None) for batch in loader)  # There is nothing to keep of it.
        return self._reader_of(loader, note_progress).whole_pass()

    def carry_on(self, loader: Iterable[Any], wraps: bool, note_progress: Callable[[], None]) -> Iterator[Sized]:
        is_new = id(loader) not in self._earlier and id(loader) not in self._this_round
        if is_new and any(each.has_place for each in self._earlier.values()):
            warnings.warn(
                "this loader starts again at its first batch, as it is not the last round's object; "
                "put enumerate, zip or tqdm around rnd.batches(loader) and not inside it",
                stacklevel=3,
            )
        return self._reader_of(loader, note_progress).carry_on(wraps)

    def end_round(self) -> None:
        if self._this_round:
            self._earlier, self._this_round = self._this_round, {}
            self._saved, self._older_objects = [], []

    def snapshot(self) -> list[dict[str, Any]]:
        return self._saved or [reader.snapshot() for reader in self._earlier.values()]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        for reader in self._earlier.values():
            if reader.sampling:
                reader.sampling.rewind()
        streams = {key: each for key, each in self._earlier.items() if isinstance(each.loader, Iterator)}
        self._earlier, self._saved = streams, saved  # A stream that this process has read cannot go back.
        # After a single round, a loader that the script keeps shows by being there before the next round begins.
        self._older_objects = gc.get_objects() if any(each["is_reused"] is None for each in saved) else []

    def _reader_of(self, loader: Iterable[Any], note_progress: Callable[[], None]) -> _Reader:
        key = id(loader)
        if key in self._this_round:
            return self._this_round[key]
        saved = self._saved[len(self._this_round) :][:1]
        reader = self._this_round[key] = self._earlier.get(key) or _Reader(loader, self._generators)
        if key in self._earlier:
            reader.is_reused = True
        elif saved and (saved[0]["is_reused"] or any(each is loader for each in self._older_objects)):
            reader.restore({**saved[0], "is_reused": True}, note_progress)
        elif saved or self._earlier:
            reader.is_reused = False
        return reader
