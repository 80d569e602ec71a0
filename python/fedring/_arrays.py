"""The adapter for a model that is plain arrays: NumPy's, JAX's or PyTorch's. `_tree` describes such a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from fedring import _core
from fedring._codec import is_a
from fedring._core import Table, Trainer
from fedring._errors import InputError
from fedring._model import Entry, KindOverrides
from fedring._snapshots import load_into
from fedring._steps import Steps, Weighting
from fedring._tree import Tree, leaves

_ASK_FOR_GRADIENTS = (
    "the job syncs gradients; pass join the arrays that hold them as `gradients`, and call rnd.reduce() before each "
    "step, or else step with rnd.average(gradients, weights)"
)


def _exported(name: str, array: Any) -> object:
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
    """Implements `Model` for a tree of arrays. It sees no backward pass, so the script calls `rnd.reduce` itself."""

    awaits_tensors = False
    sequence_first = False
    process_group = None

    def __init__(
        self,
        tree: Mapping[str, object],
        gradients: Mapping[str, object] | None,
        state: Iterable[object],
        overrides: KindOverrides,
    ) -> None:
        self.config: dict[str, str] = {}
        self._tree = Tree(tree)
        self._gradients = gradients
        self._trainer: Trainer | None = None
        arrays = self._tree.arrays()
        for name, *_ in leaves(gradients or {}):
            if name not in arrays:
                raise InputError(f'gradients has "{name}", which is not in the model')
        kinds = overrides.kinds(arrays)
        kinds |= {n: "local" for n, each in arrays.items() if overrides.is_uncovered(kinds.get(n, "parameter"), each)}
        self.entries = [
            Entry(name, [], kinds.get(name, "parameter"), _stored_as(each)) for name, each in arrays.items()
        ]
        self.state = ArrayState(self._tree, [entry.name for entry in self.entries if entry.kind == "local"], state)

    def join(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.state.in_lockstep = trainer.syncs_gradients and not trainer.pushes_gradients

    def start(self) -> None:
        pass

    def finish(self) -> None:
        self._tree.write_back_copies()

    def leave_early(self) -> None:
        pass

    def values(self) -> list[object]:
        arrays = self._tree.arrays()
        self._tree.require_same_names(arrays)
        return [None if each.kind == "local" else _exported(each.name, arrays[each.name]) for each in self.entries]

    def weights(self) -> Any:
        return self._tree.weights()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._tree.set_weights(weights)

    def proximal_mu(self) -> float:
        return self._trainer.proximal_mu if self._trainer else 0

    def tables(self) -> list[Table]:
        return []

    def stream(self) -> int:
        return 0

    def reduce(self, trainer: Trainer, weighting: Weighting) -> bool:
        given = {name: _exported(name, leaf) for name, leaf, *_ in leaves(self._gradients or {})}
        reached = [entry.name in given for entry in self.entries]
        arrays = [given.get(entry.name) for entry in self.entries]
        options = _core.BatchOptions(weighting.samples == 0, weight=weighting.weight)
        return trainer.reduce(weighting.samples or weighting.weight, arrays, reached, options) is not None

    def reduce_on_request(self, steps: Steps) -> None:
        if self._gradients is None:
            raise InputError(_ASK_FOR_GRADIENTS)
        if steps.outstanding or (steps.reductions > 0 and not steps.is_single_step):
            steps.reduce()
            steps.note_step(self)

    def average(self, steps: Steps, gradients: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
        self.set_weights(weights)
        steps.trainer.relocate({index: each for index, each in enumerate(self.values()) if each is not None})
        copies, given = Tree(gradients), self._gradients
        self._gradients = copies.copy_all()
        try:
            self.reduce_on_request(steps)
        finally:
            self._gradients = given
        return copies.weights()

    def note_count(self, steps: Steps) -> None:
        pass

    def withholds_metrics(self) -> bool:
        return False

    def count_to_send(self, samples: int) -> int:
        return samples

    @contextmanager
    def training(self, trainer: Trainer, number: int, steps: Steps | None) -> Iterator[None]:
        self._tree.write_back_copies()
        yield
        if steps and steps.outstanding and steps.reductions == 0:
            raise InputError(_ASK_FOR_GRADIENTS)

    def after_each_step(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def syncing(self) -> Iterator[None]:
        yield
        self._tree.write_back_copies()

    @contextmanager
    def evaluating(self) -> Iterator[Any]:
        self._tree.write_back_copies()
        yield self._tree.weights() if self._tree.has_copies else self._tree.root


class ArrayState:
    """Implements `ModelState` for plain arrays: the arrays that are local, and the dicts that `join` got as `state`."""

    def __init__(self, tree: Tree, local_names: list[str], state: Iterable[object]) -> None:
        self._tree = tree
        self._names = local_names
        self._state = [state] if isinstance(state, dict) else list(state)
        if not all(isinstance(each, dict) for each in self._state):
            raise InputError("with a mapping of arrays, state takes dicts, whose values fedring replaces")
        self.meshes: list[Any] = []
        self.in_lockstep = False
        """Whether the ring's members take each step together, and so have one optimizer's state."""

    def shared(self) -> dict[str, Any]:
        return {"state": self._state} if self.in_lockstep else {}

    def load_shared(self, theirs: dict[str, Any]) -> None:
        for own, loaded in zip(self._state, theirs.get("state", ()), strict=False):
            load_into(own, loaded)

    def own(self) -> dict[str, Any]:
        arrays = self._tree.arrays()
        local = {name: arrays[name] for name in self._names}
        return {"arrays": local} if self.in_lockstep else {"arrays": local, "state": self._state}

    def load_own(self, state: dict[str, Any]) -> None:
        self.load_shared(state)
        local, saved = self.own()["arrays"], state["arrays"]
        for name, _, container, key in list(leaves(self._tree.root)):
            if name not in saved or name not in local:
                continue
            if hasattr(array := local[name], "shape") and array.shape == getattr(saved[name], "shape", None):
                (array.detach() if is_a(array, "torch", "Tensor") else array)[...] = saved[name]
            else:
                container[key] = saved[name]

    def reset(self) -> None:
        pass
