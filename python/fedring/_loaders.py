"""Reads a script's data loaders, and remembers how far each loader has been read.

A *pass* is one iteration over a loader. A loader's *position* is the random state at the start of its current pass, and
the number of batches taken since then. After a restart, the pass is begun again from that random state, and that many
batches are skipped.
"""

from __future__ import annotations

import gc
import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fedring._counting import CountedBatch
from fedring._generators import Generators

if TYPE_CHECKING:
    from fedring._torch.sampling import Sampling


def _sampling_of(loader: object) -> Sampling | None:
    if "torch" not in sys.modules:
        return None
    from fedring._torch.sampling import Sampling

    return Sampling.of(loader)


class _Reader:
    """Reads one loader and tracks its position. The reference to the loader keeps its `id` from being reused."""

    def __init__(self, loader: Iterable[Any], generators: Generators) -> None:
        self.loader = loader
        self.sampling = _sampling_of(loader)
        self.has_position = False
        self.is_reused: bool | None = None
        """Whether the script uses the same loader object in each round. None in the first round, when that is unknown.
        """
        self._generators = generators
        self._pass: Iterator[CountedBatch] = iter(())
        self._pass_began: dict[str, Any] | None = None
        self._taken = 0

    def whole_pass(self) -> Iterator[CountedBatch]:
        return self.sampling.batches() if self.sampling else ((batch, None) for batch in self.loader)

    def resume(self, wraps: bool) -> Iterator[CountedBatch]:
        """Yield batches from the current position on.

        If the last pass has already ended, a new pass begins. With `wraps`, a new pass also begins each time that the
        loader runs out later.
        """
        self.has_position = may_start = True
        while True:
            for counted in self._pass:
                may_start = wraps
                self._taken += 1
                yield counted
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
        """Go to the saved position by replaying the pass. The script's random generators end up unchanged."""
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
    """The readers of all the loaders that a script uses.

    After a round that uses only other loaders, a loader is dropped, so that its worker processes can end.

    A restarted script has new loader objects. The saved positions are matched to them in the order of their use in a
    round.
    """

    def __init__(self, generators: Generators) -> None:
        self._generators = generators
        self._earlier: dict[int, _Reader] = {}
        self._this_round: dict[int, _Reader] = {}
        self._saved: list[dict[str, Any]] = []  # Saved readers, kept until the end of a round that uses a loader.
        self._older_objects: list[object] = []

    def whole_pass(self, loader: Iterable[Any], note_progress: Callable[[], None]) -> Iterator[CountedBatch]:
        if id(loader) not in self._this_round and _sampling_of(loader) is None:
            return ((batch, None) for batch in loader)  # Only a DataLoader has state to save between passes.
        return self._reader_of(loader, note_progress).whole_pass()

    def resume(self, loader: Iterable[Any], wraps: bool, note_progress: Callable[[], None]) -> Iterator[CountedBatch]:
        is_new = id(loader) not in self._earlier and id(loader) not in self._this_round
        if is_new and any(each.has_position for each in self._earlier.values()):
            warnings.warn(
                "this loader starts again at its first batch, as it is not the last round's object; "
                "put enumerate, zip or tqdm around rnd.batches(loader) and not inside it",
                stacklevel=3,
            )
        return self._reader_of(loader, note_progress).resume(wraps)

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
        self._earlier, self._saved = streams, saved  # An iterator that was read cannot be rewound.
        # A state from the first round does not say whether the script reuses its loader. A loader then counts as reused
        # if it exists already now, before the next round begins.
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
