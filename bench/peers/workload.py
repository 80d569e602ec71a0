"""The synthetic model's work, for a peer. A peer's script runs in its own environment and in an empty folder.

Its arguments are the numbers of clients, tensors, elements in a tensor and rounds. It leaves result.json.
"""

import json
import re
import socket
import time
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    clients: int
    tensors: int
    elements: int
    rounds: int

    @classmethod
    def of(cls, words: Iterable[str]) -> "Workload":
        return cls(*map(int, words))

    def words(self) -> list[str]:
        return list(map(str, self))

    def first_model(self) -> list[np.ndarray]:
        return [np.zeros(self.elements, np.float32) for _ in range(self.tensors)]

    def check(self, model: Iterable[np.ndarray], rounds: int) -> None:
        for tensor in model:
            np.testing.assert_allclose([tensor.min(), tensor.max()], rounds * (2 * self.clients + 1) / 3, rtol=1e-4)


def train(model: list[np.ndarray], index: int) -> int:
    """Returns the number of samples."""
    for tensor in model:
        tensor += index + 1
    return 100 * (index + 1)


def peak_bytes(pid: int | str = "self") -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def await_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def leave_result(boundaries: list[float], server_bytes: int) -> None:
    seconds = [end - start for start, end in pairwise(boundaries)]
    Path("result.json").write_text(json.dumps({"seconds": seconds, "peak_bytes": server_bytes}))
