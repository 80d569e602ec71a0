"""Reads and writes a model that is plain arrays.

Such a model is a *tree*: a mapping of names to arrays, in which mappings, lists and tuples may be nested. The arrays
are the *leaves*. A leaf's name is the path of its keys, joined with dots.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from fedring._codec import is_a
from fedring._errors import InputError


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


def leaves(tree: object, prefix: str = "") -> Iterator[tuple[str, Any, Any, Any]]:
    """Yield (name, array, container, key) for each leaf, where `container[key]` is the array."""
    for key, child in _children(tree) or []:
        if _children(child) is None:
            yield f"{prefix}{key}", child, tree, key
        else:
            yield from leaves(child, f"{prefix}{key}.")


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


class Tree:
    """A script's tree, with a writable array for each leaf. It is read afresh each time, so a leaf may be replaced.

    `_core` writes the global model into the arrays in place. So this class keeps a writable copy of each leaf that is
    immutable. It also keeps the values that `set_weights` cannot put into an immutable container.
    """

    def __init__(self, root: Mapping[str, object]) -> None:
        self.root = root
        self._names = {name for name, *_ in leaves(root)}
        self._copies: dict[str, tuple[object, Any]] = {}  # By name: the leaf, and its writable copy.

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def weights(self) -> Any:
        """Return the current values, in the structure and with the array types that the script gave."""
        arrays = self.arrays()

        def as_given(name: str, leaf: Any) -> Any:
            if not _is_immutable(leaf):
                return arrays[name]
            if is_a(leaf, "jax", "Array"):
                return leaf.__array_namespace__().array(arrays[name])
            copy = arrays[name].copy()
            copy.flags.writeable = False
            return copy

        return _mapped(self.root, as_given)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        given = {name: leaf for name, leaf, *_ in leaves(weights)}
        self.require_same_names(given)
        copies = {name: _copy_like(array, given[name], name) for name, array in self.arrays().items()}
        for name, leaf, container, key in list(leaves(self.root)):
            if isinstance(container, (MutableMapping, list)) and not _is_immutable(leaf):
                container[key] = copies[name]
            else:
                self._copies[name] = (leaf, copies[name])

    def arrays(self) -> dict[str, Any]:
        """Return the writable array for each name: the leaf itself, or its copy."""
        arrays = {}
        for name, leaf, *_ in leaves(self.root):
            if name in self._copies and self._copies[name][0] is not leaf:
                del self._copies[name]
            if name not in self._copies and _is_immutable(leaf):
                self._copies[name] = (leaf, _copy_like(leaf, leaf, name))
            arrays[name] = self._copies[name][1] if name in self._copies else leaf
        return arrays

    def copy_all(self) -> dict[str, Any]:
        """Give every leaf a writable copy, which `weights` then reads, and return the copies by name."""
        self._copies = {name: (leaf, _copy_like(leaf, leaf, name)) for name, leaf, *_ in leaves(self.root)}
        return self.arrays()

    def write_back_copies(self) -> None:
        """Replace each leaf that has a copy by the copy's current values, if the leaf's container is mutable."""
        if not self._copies:
            return
        weights = {name: leaf for name, leaf, *_ in leaves(self.weights())}
        for name, _, container, key in list(leaves(self.root)):
            if name in self._copies and isinstance(container, (MutableMapping, list)):
                container[key] = weights[name]
                self._copies[name] = (weights[name], self._copies[name][1])

    def require_same_names(self, arrays: Mapping[str, object]) -> None:
        if changed := arrays.keys() ^ self._names:
            raise InputError(f'tensor "{min(changed)}" was added to or taken from the model after join')
