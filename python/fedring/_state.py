"""Everything that a script needs, apart from the global model, to continue after a restart.

The state has two parts. The *shared* part may be copied from one member of a ring to another. The *own* part never
leaves the site. `_core` decides when each part is saved and loaded.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fedring import _codec, _snapshots
from fedring._errors import InputError
from fedring._generators import Generators
from fedring._loaders import Loaders
from fedring._model import ModelState


class ScriptState:
    """The callbacks by which `_core` saves and loads the state. Each memoryview is valid only during its call."""

    def __init__(self, model_state: ModelState, local_state: Iterable[object]) -> None:
        self._model_state = model_state
        is_one = _snapshots.is_mutable(local_state) and not isinstance(local_state, list)
        self._objects = [local_state] if is_one else list(local_state)
        for each in self._objects:
            if not _snapshots.is_mutable(each):
                raise InputError(
                    f"local_state has a {type(each).__name__}; expected a dict, a list, an array, a random generator, "
                    "or something with state_dict and load_state_dict"
                )
        self.generators = Generators()
        self.loaders = Loaders(self.generators)

    def save_shared(self, allocate: _codec.Allocate) -> None:
        _codec.encode(self._model_state.shared(), allocate)

    def load_shared(self, data: memoryview) -> None:
        self._model_state.load_shared(_codec.decode(data, self._model_state.shared(), self._model_state.meshes))

    def save_own(self, allocate: _codec.Allocate) -> None:
        _codec.encode(self._own(), allocate)

    def load_own(self, data: memoryview) -> None:
        saved = _codec.decode(data, self._own(), self._model_state.meshes)
        found, expected = ([kind for kind, _ in each["local_state"]] for each in (saved, self._own()))
        if found != expected:
            raise InputError(
                f"the local_state in this trainer's saved state is {found}, and the script's is {expected}; "
                "move the saved state away to start afresh"
            )
        self._model_state.load_own(saved["model"])
        for each, (_, state) in zip(self._objects, saved["local_state"], strict=True):
            if _snapshots.load_into(each, state) is not each:
                raise InputError(
                    "an array in local_state has another shape or type than the saved one; put it in a dict"
                )
        self.loaders.restore(saved["loaders"])
        self.generators.restore(saved["generators"])

    def reset(self) -> None:
        self._model_state.reset()

    def _own(self) -> dict[str, Any]:
        return {
            "model": self._model_state.own(),
            "local_state": [(type(each).__name__, _snapshots.with_snapshots(each)) for each in self._objects],
            "loaders": self.loaders.snapshot(),
            "generators": self.generators.snapshot(),
        }
