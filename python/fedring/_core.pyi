import enum
from collections.abc import Callable

from fedring._model import OptimizerState

class Kind(enum.Enum):
    parameter = 0
    buffer = 1
    frozen = 2
    local = 3

class Trainer:
    def __init__(
        self,
        entries: list[tuple[str, list[str], Kind]],
        values: list[object],
        evaluate: Callable[[], tuple[int, dict[str, float]]] | None,
        state: OptimizerState | None,
        place: dict[str, str],
    ) -> None: ...
    @property
    def realm(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def syncs_gradients(self) -> bool: ...
    def next_round(self, values: list[object], /) -> int | None: ...
    def reduce(
        self, samples: int, gradients: list[object], reached: list[bool], again: bool, share_overflow: bool, /
    ) -> list[bool] | None: ...
    def count(self, samples: int, /) -> bool: ...
    def report(self, name: str, value: float, /) -> None: ...
    def wanted(self) -> bool: ...
    def leave(self, cause: str, /) -> None: ...
