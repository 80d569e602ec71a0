"""The adapter for a model that is plain arrays: NumPy's, JAX's or PyTorch's.

Such a model is a *tree*: a mapping of names to arrays, in which mappings, lists and tuples may be nested. The arrays
are the *leaves*. A leaf's name is the path of its keys, joined with dots.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedring import _core
from fedring._codec import is_a
from fedring._errors import InputError
from fedring._model import Choices, Entry

if TYPE_CHECKING:
    from fedring._core import Table, Trainer
    from fedring._steps import Steps, Weighting


def _children(node: object) -> list[tuple[Any, Any]] | None:
    """Return the node's keys and children, or None if the node is a leaf.

    A list of plain numbers counts as a leaf, so that it is later refused for not being an array.
    """
    if isinstance(node, Mapping):
        for key in node:
            if not isinstance(key, str):
                raise InputError(f"a tensor's name is a string, and {key!r} is not")
        return list(node.items())
    is_branch = isinstance(node, (list, tuple)) and not any(isinstance(each, (int, float)) for each in node)
    return list(enumerate(node)) if is_branch else None  # type: ignore[arg-type]


def _leaves(tree: object, prefix: str = "") -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield (name, array, container, key) for each leaf, where `container[key]` is the array."""
    for key, child in _children(tree) or []:
        if _children(child) is None:
            yield f"{prefix}{key}", child, tree, key
        else:
            yield from _leaves(child, f"{prefix}{key}.")


def _mapped(node: Any, replace: Callable[[str, Any], Any], name: str = "") -> Any:
    """Return a tree of the same structure, with `replace(name, leaf)` in place of each leaf."""
    if (children := _children(node)) is None:
        return replace(name[:-1], node)
    mapped = {key: _mapped(child, replace, f"{name}{key}.") for key, child in children}
    if isinstance(node, Mapping):
        return mapped
    return type(node)(*mapped.values()) if hasattr(node, "_fields") else type(node)(mapped.values())


def _is_immutable(array: Any) -> bool:
    """Whether the array needs a writable copy.

    A broadcast view gets no copy, so `_core` refuses it: its elements are not separate numbers.
    """
    if is_a(array, "numpy", "ndarray"):
        return not array.flags.writeable and (array.size <= 1 or 0 not in array.strides)
    return is_a(array, "jax", "Array") or is_a(array, "numpy", "generic")


def _copy_like(template: Any, values: Any, name: str) -> Any:
    """Return a writable copy of `values`, with the dtype of `template`."""
    if tuple(getattr(values, "shape", ())) != tuple(template.shape):
        found = list(getattr(values, "shape", ()))
        raise InputError(f'tensor "{name}" is given the shape {found}, and has {list(template.shape)}')
    if is_a(template, "torch", "Tensor"):
        import torch

        return torch.empty_like(template).copy_(torch.as_tensor(values).detach()).requires_grad_(template.requires_grad)
    import numpy

    return numpy.array(values, template.dtype)


def _numbers(name: str, array: Any) -> object:
    """Return the array in a form that `_core` accepts. Complex numbers become pairs of floats."""
    if is_a(array, "torch", "Tensor"):
        from fedring._torch.export import export

        return export(name, array)
    if is_a(array, "numpy", "ndarray") and array.dtype.kind == "c":
        return array[..., None].view(array.real.dtype)
    return array


def _stored_as(array: Any) -> str | None:
    if is_a(array, "torch", "Tensor"):
        from fedring._torch.export import stored_as

        return stored_as(array)
    return "C64" if str(getattr(array, "dtype", "")) == "complex64" else None


class Arrays:
    """Implements `Model` for a tree of arrays. The tree is read afresh at each use, so a script may replace its leaves.

    `_core` writes the global model into the arrays in place. So this class keeps a writable copy of each leaf that is
    immutable. It also keeps the values that `set_weights` cannot put into an immutable container.
    """

    awaits_tensors = False
    sequence_first = False

    def __init__(self, tree: Mapping[str, object], gradients: Mapping[str, object] | None, choices: Choices) -> None:
        self._tree = tree
        self._gradients = gradients
        self._copies: dict[str, tuple[object, Any]] = {}  # By name: the leaf, and its writable copy.
        self._trainer: Trainer | None = None
        arrays = self._arrays()
        for name, *_ in _leaves(gradients or {}):
            if name not in arrays:
                raise InputError(f'gradients has "{name}", which is not in the model')
        kinds = choices.kinds(arrays)
        self.entries = [
            Entry(name, [], kinds.get(name, "parameter"), _stored_as(each)) for name, each in arrays.items()
        ]

    @property
    def state(self) -> Arrays:
        return self

    def join(self, trainer: Trainer) -> None:
        self._trainer = trainer
        if trainer.syncs_gradients and self._gradients is None:
            raise InputError(
                "the job syncs gradients; pass join the arrays that hold them as `gradients`, "
                "and call rnd.reduce() before each step"
            )

    def start(self) -> None:
        pass

    def finish(self) -> None:
        self._publish()

    def leave_early(self) -> None:
        pass

    def values(self) -> list[object]:
        arrays = self._arrays()
        self._require_same_names(arrays)
        return [None if each.kind == "local" else _numbers(each.name, arrays[each.name]) for each in self.entries]

    def weights(self) -> Any:
        arrays = self._arrays()

        def as_given(name: str, leaf: Any) -> Any:
            if not _is_immutable(leaf):
                return arrays[name]
            if is_a(leaf, "jax", "Array"):
                return leaf.__array_namespace__().array(arrays[name])
            copy = arrays[name].copy()
            copy.flags.writeable = False
            return copy

        return _mapped(self._tree, as_given)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        given = {name: leaf for name, leaf, *_ in _leaves(weights)}
        self._require_same_names(given)
        copies = {name: _copy_like(array, given[name], name) for name, array in self._arrays().items()}
        for name, leaf, container, key in list(_leaves(self._tree)):
            if isinstance(container, (MutableMapping, list)) and not _is_immutable(leaf):
                container[key] = copies[name]
            else:
                self._copies[name] = (leaf, copies[name])

    def proximal_mu(self) -> float:
        return self._trainer.proximal_mu if self._trainer else 0

    def tables(self) -> list[Table]:
        return []

    def stream(self) -> int:
        return 0

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        given = {name: _numbers(name, leaf) for name, leaf, *_ in _leaves(self._gradients or {})}
        reached = [entry.name in given for entry in self.entries]
        arrays = [given.get(entry.name) for entry in self.entries]
        options = _core.BatchOptions(weighting.samples == 0, weight=weighting.weight)
        return trainer.reduce(weighting.samples or weighting.weight, arrays, reached, options) is not None

    def reduce_on_request(self, steps: Steps) -> None:
        if steps.outstanding or (steps.reductions > 0 and not steps.one_only):
            steps.reduce()
            steps.note_step(self)

    def note_count(self, steps: Steps) -> None:
        pass

    @contextmanager
    def training(self, steps: Steps | None) -> Iterator[None]:
        self._publish()
        yield
        if steps and steps.outstanding and steps.reductions == 0:
            raise InputError("the job syncs gradients; call rnd.reduce() before each step")

    @contextmanager
    def evaluating(self) -> Iterator[Any]:
        self._publish()
        yield self.weights() if self._copies else self._tree

    # The methods below implement ModelState. The only state of plain arrays is the local arrays.

    def shared(self) -> dict[str, Any]:
        return {}

    def load_shared(self, theirs: dict[str, Any]) -> None:
        pass

    def own(self) -> dict[str, Any]:
        arrays = self._arrays()
        return {entry.name: arrays[entry.name] for entry in self.entries if entry.kind == "local"}

    def load_own(self, saved: dict[str, Any]) -> None:
        local = self.own()
        for name, _, container, key in list(_leaves(self._tree)):
            if name not in saved or name not in local:
                continue
            if hasattr(array := local[name], "shape") and array.shape == getattr(saved[name], "shape", None):
                (array.detach() if is_a(array, "torch", "Tensor") else array)[...] = saved[name]
            else:
                container[key] = saved[name]

    def reset(self) -> None:
        pass

    def _arrays(self) -> dict[str, Any]:
        """Return the writable array for each name: the leaf itself, or its copy."""
        arrays = {}
        for name, leaf, *_ in _leaves(self._tree):
            if name in self._copies and self._copies[name][0] is not leaf:
                del self._copies[name]
            if name not in self._copies and _is_immutable(leaf):
                self._copies[name] = (leaf, _copy_like(leaf, leaf, name))
            arrays[name] = self._copies[name][1] if name in self._copies else leaf
        return arrays

    def _publish(self) -> None:
        """Replace each leaf that has a copy by the copy's current values, if the leaf's container is mutable."""
        if not self._copies:
            return
        weights = {name: leaf for name, leaf, *_ in _leaves(self.weights())}
        for name, _, container, key in list(_leaves(self._tree)):
            if name in self._copies and isinstance(container, (MutableMapping, list)):
                container[key] = weights[name]
                self._copies[name] = (weights[name], self._copies[name][1])

    def _require_same_names(self, arrays: Mapping[str, object]) -> None:
        if changed := arrays.keys() ^ {entry.name for entry in self.entries}:
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
