"""Reading and setting the state of random generators, and of the other objects that a script asks to have kept."""

import array
import inspect
import random
import sys
from types import FrameType, ModuleType
from typing import Any, Protocol, runtime_checkable

from fedring._codec import is_a


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return is_a(value, "numpy.random", "Generator", "RandomState") or is_a(value, "torch", "Generator")


def has_snapshot(value: object) -> bool:
    return is_generator(value) or isinstance(value, (Stateful, dict))


def snapshot(holder: Any) -> Any:
    if holder is random or isinstance(holder, random.Random):
        version, words, gauss = holder.getstate()
        return version, array.array("I", words).tobytes(), gauss
    if is_a(holder, "numpy.random", "Generator"):
        return holder.bit_generator.state
    if holder is sys.modules.get("numpy.random") or is_a(holder, "numpy.random", "RandomState"):
        return holder.get_state(legacy=False)
    if is_a(holder, "torch", "Generator"):
        return holder.get_state()
    return dict(holder) if isinstance(holder, dict) else holder.state_dict()


def restore(holder: Any, state: Any) -> None:
    if holder is random or isinstance(holder, random.Random):
        version, words, gauss = state
        holder.setstate((version, tuple(array.array("I", words)), gauss))
    elif is_a(holder, "numpy.random", "Generator"):
        holder.bit_generator.state = state
    elif holder is sys.modules.get("numpy.random") or is_generator(holder):
        holder.set_state(state)
    elif isinstance(holder, dict):
        holder.clear()
        holder.update(state)
    else:
        holder.load_state_dict(state)


class Generators:
    """The global generators of Python, NumPy and PyTorch, and those that the script holds when its loop starts."""

    def __init__(self) -> None:
        self._held: dict[str, object] = {}

    def find_in(self, frame: FrameType | None) -> None:
        """Looks at the variables of the frame and of its callers, and at the attributes of what those refer to."""
        scopes = {"__main__": vars(sys.modules["__main__"])}
        while frame is not None:
            scopes.setdefault(str(frame.f_globals.get("__name__")), frame.f_globals)
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                variables = frame.f_locals
                scopes.setdefault(frame.f_code.co_name, dict(variables))
                if isinstance(variables, dict):  # Before Python 3.13 the frame keeps this copy, and all that is in it.
                    variables.clear()
            frame = frame.f_back
        for scope, variables in scopes.items():
            for name, value in list(variables.items()):
                attributes = {} if isinstance(value, (type, ModuleType)) else getattr(value, "__dict__", {})
                for attribute, each in [("", value), *attributes.items()]:
                    if is_generator(each) and not any(each is known for known in self._held.values()):
                        self._held[f"{scope}:{name}.{attribute}"] = each

    def snapshot(self) -> dict[str, Any]:
        return {name: snapshot(generator) for name, generator in self._all().items()}

    def restore(self, states: dict[str, Any]) -> None:
        for library in states.keys() & {"numpy.random", "torch"}:
            __import__(
                library
            )  # NumPy imports its generators on first use, which may be after the first round's start.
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
