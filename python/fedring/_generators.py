"""Finds a script's random generators, so that a restarted script draws the numbers that it would have drawn.

A generator is known by the path of names that leads to it, such as "__main__:dataset.rng". A restarted script has new
generator objects under the same paths.
"""

import inspect
import random
import sys
from types import FrameType, ModuleType
from typing import Any

from fedring._snapshots import is_generator, restore, snapshot

_DEPTH = 5  # How deep the search for generators goes. This reaches trainer.loader.dataset.transform.rng.
_REFERENCES_TO_UNUSED_LOCALS = 3  # One each from the frame, from `variables` and from getrefcount's argument.


def _attributes_of(value: object) -> dict[str, Any]:
    """Return an instance's attributes without calling `__getattr__`, which in a proxy or lazy object runs any code."""
    if issubclass(type(value), (type, ModuleType)):
        return {}
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _variables_in(frame: FrameType | None) -> dict[str, object]:
    """Return the variables of the main module, of `frame` and of its callers, each under "scope:name"."""
    scopes = {"__main__": vars(sys.modules["__main__"])}
    while frame is not None:
        scopes.setdefault(str(frame.f_globals.get("__name__")), frame.f_globals)
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            variables = frame.f_locals
            scopes.setdefault(frame.f_code.co_name, dict(variables))
            # Before Python 3.13, `f_locals` is a copy that the frame keeps, and the copy keeps its values alive. Clear
            # the copy, unless the script holds it as its `locals()`.
            if isinstance(variables, dict) and sys.getrefcount(variables) <= _REFERENCES_TO_UNUSED_LOCALS:
                variables.clear()
        frame = frame.f_back
    return {f"{scope}:{name}": value for scope, names in scopes.items() for name, value in list(names.items())}


class Generators:
    """The global random generators of Python, NumPy and PyTorch, and those that the script holds as its loop starts."""

    def __init__(self) -> None:
        self._held: dict[str, object] = {}

    def find_in(self, frame: FrameType | None) -> None:
        """Search the variables of `frame` and of its callers for generators, following attributes breadth first."""
        level, seen = _variables_in(frame), set()
        for _ in range(_DEPTH):
            deeper = {}
            for path, value in level.items():
                if id(value) in seen:
                    continue
                seen.add(id(value))
                if is_generator(value):
                    self._held[path] = value
                else:
                    deeper.update({f"{path}.{name}": each for name, each in _attributes_of(value).items()})
            level = deeper

    def snapshot(self) -> dict[str, Any]:
        return {name: snapshot(generator) for name, generator in self._all().items()}

    def restore(self, states: dict[str, Any]) -> None:
        for library in states.keys() & {"numpy.random", "torch"}:
            __import__(library)  # NumPy imports numpy.random on first use, which may not have happened yet.
        for name, generator in self._all().items():
            if name in states:
                restore(generator, states[name])

    def _all(self) -> dict[str, object]:
        found: dict[str, object] = {"random": random, **self._held}
        if "numpy.random" in sys.modules:
            found["numpy.random"] = sys.modules["numpy.random"]
        if torch := sys.modules.get("torch"):
            found["torch"] = torch.default_generator
            if torch.cuda.is_initialized():
                found["torch.cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        return found
