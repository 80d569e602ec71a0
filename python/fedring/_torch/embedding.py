"""`fedring.Embedding`, a module for a sharded embedding table. The job owns the rows, and the module looks them up."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.autograd.function import once_differentiable

from fedring import _core
from fedring._core import Table, Trainer
from fedring._errors import InputError

_DEFAULT_STD = 0.05


@dataclass
class Binding:
    """Connects an Embedding module to one of the trainer's tables."""

    trainer: Trainer
    index: int
    name: str
    backward_runs: Callable[[], None] | None = None
    """Tells the gradient hooks that a backward pass has reached the table. None outside a round."""
    left: bool = False


def _choice(argument: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"an Embedding's {argument} is {value!r}; expected {' or '.join(map(repr, choices))}")


def _count(argument: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 < int(value) < 2**63:
        raise InputError(f"an Embedding's {argument} is {value!r}; expected a whole number above 0")
    return int(value)


def _number(argument: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"an Embedding's {argument} is {value!r}; expected a number")
    return float(value)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, keys: torch.Tensor, dim: int, binding: Binding) -> torch.Tensor:
        rows = torch.empty((*keys.shape, dim), dtype=torch.float32, device="cpu")
        binding.trainer.look_up(binding.index, keys.numpy(), rows.numpy())
        ctx.binding = binding
        ctx.save_for_backward(keys)
        return rows.to(anchor)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, ...]:
        binding: Binding = ctx.binding
        if binding.backward_runs is None:
            raise InputError(f'table "{binding.name}" got a gradient outside a round')
        (keys,) = ctx.saved_tensors
        on_host = gradient.detach().to("cpu", torch.float32).contiguous()
        binding.trainer.add_row_gradients(binding.index, keys.numpy(), on_host.numpy())
        binding.backward_runs()
        return None, None, None, None


class Embedding(torch.nn.Module):
    """An embedding table that maps any int64 key to a row of `dim` floats.

    The table needs no vocabulary, and its rows are sharded over the job's processes. Lookups work only after a model
    that contains the table has been given to `fedring.join`. At each step, fedring updates the rows with the
    sample-weighted mean gradient. The script's optimizer does not update them.

    dim: the length of a row.
    placement: "ring" shards the rows over the realm's trainers, and "aggregator" over the aggregator's shards.
    init: a new row is "zeros", or is drawn from a "normal" distribution.
    optimizer: a mapping with the "name" of the rows' optimizer ("sgd", "adagrad" or "adam") and its settings. The
        default is `{"name": "adagrad", "lr": 0.05}`.
    std: the standard deviation for `init="normal"`. The default is 0.05.
    local: if true, the keys and rows never leave the realm, and are saved there.
    max_rows: at the end of a round, rows beyond this number are evicted. By default there is no limit.
    keep: whether eviction keeps the most "recent" or the most "frequent" rows.
    schedule: factors of the learning rate by round, as in `{1: 0.1, 5: 1, 100: 0}`. The factor is linear between these
        rounds, and level before the first and after the last.
    """

    _read_export: Callable[[torch.Tensor], Any] | None = None

    def __init__(
        self,
        dim: int,
        placement: Literal["ring", "aggregator"] = "ring",
        init: Literal["normal", "zeros"] = "normal",
        optimizer: Mapping[str, str | float] | None = None,
        *,
        std: float | None = None,
        local: bool = False,
        max_rows: int | None = None,
        keep: Literal["recent", "frequent"] = "recent",
        schedule: Mapping[int, float] | None = None,
    ) -> None:
        super().__init__()
        _choice("placement", placement, "ring", "aggregator")
        _choice("init", init, "normal", "zeros")
        _choice("keep", keep, "recent", "frequent")
        if init == "zeros" and std is not None:
            raise InputError("an Embedding's std goes with init='normal'")
        optimizer = {"name": "adagrad", "lr": 0.05} if optimizer is None else optimizer
        if not isinstance(optimizer, Mapping) or not isinstance(optimizer.get("name"), str):
            raise InputError(f"an Embedding's optimizer is {optimizer!r}; expected {{'name': 'adagrad', 'lr': 0.05}}")
        self.dim = _count("dim", dim)
        self._placement = placement
        self._std = 0.0 if init == "zeros" else _number("std", _DEFAULT_STD if std is None else std)
        self._optimizer = str(optimizer["name"])
        self._settings = {str(key): _number(key, value) for key, value in optimizer.items() if key != "name"}
        self._local = bool(local)
        self._max_rows = 0 if max_rows is None else _count("max_rows", max_rows)
        self._keep = keep
        if not isinstance(schedule, Mapping | None):
            raise InputError(
                f"an Embedding's schedule is {schedule!r}; expected factors by round, as in {{1: 1, 9: 0}}"
            )
        self._schedule = {_count("round", key): _number("factor", value) for key, value in (schedule or {}).items()}
        self._binding: Binding | None = None
        # The anchor is an empty parameter that never gets a gradient. As an input of each lookup, it makes autograd
        # record the lookup. It also gives the rows the module's device, dtype and requires_grad.
        self.anchor = torch.nn.Parameter(torch.empty(0))

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        """Return a row for each key, along a new last axis."""
        rows: torch.Tensor = self._look_up(keys)
        return rows

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, keys: torch.Tensor) -> Any:
        if not isinstance(keys, torch.Tensor) or keys.is_floating_point() or keys.is_complex():
            table = f'table "{self._binding.name}"' if self._binding else "an Embedding"
            found = keys.dtype if isinstance(keys, torch.Tensor) else type(keys).__name__
            raise InputError(f"{table} was given {found}; expected a tensor of integers")
        on_host = keys.to("cpu", torch.int64).contiguous()
        if self._read_export:
            return torch.from_numpy(self._read_export(on_host)).to(self.anchor)
        if self._binding is None:
            raise InputError(
                "an Embedding has rows only as part of a model that was given to fedring.join or fedring.tables.load"
            )
        if self._binding.left:
            raise InputError(f'table "{self._binding.name}" stayed with the job when this trainer left; export it')
        return _LookUp.apply(self.anchor, on_host, self.dim, self._binding)

    def extra_repr(self) -> str:
        return f"{self.dim}, placement={self._placement!r}, optimizer={self._optimizer!r}"

    def _declare(self, name: str, local: bool) -> Table:
        if self._read_export:
            raise InputError(f'table "{name}" was loaded for inference; to train from its rows, use fedring import')
        table: Table = _core.Table(
            name=name,
            dim=self.dim,
            on_aggregator=self._placement == "aggregator",
            deviation=self._std,
            optimizer=self._optimizer,
            settings=self._settings,
            local=self._local or local,
            max_rows=self._max_rows,
            by_frequency=self._keep == "frequent",
            schedule=self._schedule,
        )
        return table

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no rows. It would otherwise train the original's, or hold a whole export or a password."""
        return {**super().__getstate__(), "_binding": None, "_read_export": None}  # type: ignore[no-untyped-call]

    # These two overrides keep the anchor out of a state_dict.
    def _save_to_state_dict(self, *_: object) -> None:
        pass

    def _load_from_state_dict(self, *arguments: Any) -> None:
        state, prefix, _, _, _, unexpected, _ = arguments
        unexpected.extend(key for key in state if key.startswith(prefix))
