"""Saves and restores the state of random generators, and of the objects in a script's `local_state`.

A *snapshot* is the state of one generator, or of one object with a `state_dict`, in a form that `_codec` can encode.
"""

import array
import copy
import random
import sys
from typing import Any, Protocol, runtime_checkable

from fedring._codec import is_a
from fedring._errors import InputError

_STATE_OF = "fedring: state of"


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def is_generator(value: object) -> bool:
    if issubclass(type(value), random.Random):
        return not isinstance(value, random.SystemRandom)
    return is_a(value, "numpy.random", "Generator", "RandomState") or is_a(value, "torch", "Generator")


def has_snapshot(value: object) -> bool:
    return is_generator(value) or isinstance(value, Stateful)


def is_mutable(value: object) -> bool:
    """Whether `load_into` can load a state into `value` in place."""
    is_array = is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray")
    return is_array or has_snapshot(value) or isinstance(value, (dict, list))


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
    return holder.state_dict()


def restore(holder: Any, state: Any) -> None:
    if holder is random or isinstance(holder, random.Random):
        version, words, gauss = state
        holder.setstate((version, tuple(array.array("I", words)), gauss))
    elif is_a(holder, "numpy.random", "Generator"):
        holder.bit_generator.state = state
    elif holder is sys.modules.get("numpy.random") or is_generator(holder):
        holder.set_state(state)
    else:
        holder.load_state_dict(state)


def with_snapshots(value: Any) -> Any:
    """Return a copy of the containers in `value`, with each generator and stateful object replaced by its snapshot."""
    if isinstance(value, dict):
        result = copy.copy(value)  # A Counter stays one.
        for key, each in value.items():
            result[key] = with_snapshots(each)
        return result
    if type(value) in (list, tuple):
        return type(value)(map(with_snapshots, value))
    return {_STATE_OF: type(value).__name__, "state": snapshot(value)} if has_snapshot(value) else value


def load_into(own: Any, loaded: Any) -> Any:
    """Load `loaded` into `own` and return the result, which is `own` itself wherever that is possible.

    Objects, containers and arrays are updated in place, because the script may hold other references to them.
    """
    if isinstance(loaded, dict) and _STATE_OF in loaded:
        if not has_snapshot(own):
            raise InputError(
                f"the saved local_state has a {loaded[_STATE_OF]} that the script lacks; make it before the loop"
            )
        restore(own, loaded["state"])
    elif isinstance(loaded, dict):
        own = own if isinstance(own, dict) else type(loaded)()
        contents = {key: load_into(own.get(key), each) for key, each in loaded.items()}
        own.clear()
        own.update(contents)
    elif type(loaded) in (list, tuple):
        known = dict(enumerate(own)) if isinstance(own, (list, tuple)) else {}
        items = [load_into(known.get(i), each) for i, each in enumerate(loaded)]
        if not isinstance(own, list):
            return type(loaded)(items)
        own[:] = items
    elif is_a(own, "torch", "Tensor") and is_a(loaded, "torch", "Tensor"):
        if own.shape != loaded.shape or own.dtype != loaded.dtype:
            return loaded.to(own.device)
        own.detach().copy_(loaded.detach())
    elif is_a(own, "numpy", "ndarray") and own.flags.writeable and own.shape == getattr(loaded, "shape", None):
        own[...] = loaded
    else:
        return loaded
    return own
