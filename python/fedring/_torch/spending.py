"""What a trainer's DP-SGD has spent, in a file beside its saved state that no restart or rewind takes back.

The file has a line of JSON for each step, which is written before that step's gradient can leave the process.
"""

from __future__ import annotations

import json
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

DELTA = 1e-5
_VERSION = 1


class Spending:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._steps: Counter[tuple[float, float]] = Counter()  # By the noise multiplier and the sample rate.
        self._costs: dict[tuple[float, float], Any] = {}  # Of one such step, at each order.
        self._newest_round = 0
        self.has_repeated = False
        """Whether some round has been trained twice."""
        for line in file.read_text().splitlines() if file.exists() else []:
            if line.endswith("}"):  # A crash may have cut a line short.
                step = json.loads(line)
                self._steps[step["noise"], step["rate"]] += 1
                self._newest_round = max(self._newest_round, step["round"])
                self.has_repeated |= step["is_repeat"]
        self._round = 0

    def begin_round(self, number: int) -> None:
        self._round = number
        self.has_repeated |= number <= self._newest_round

    def charge(self, noise: float, rate: float) -> None:
        step = {"version": _VERSION, "round": self._round, "noise": noise, "rate": rate, "is_repeat": self.has_repeated}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a") as file:
            file.write(f"\n{json.dumps(step)}")
        self._steps[noise, rate] += 1
        self._newest_round = max(self._newest_round, self._round)

    def end_round(self) -> float | None:
        """Put the steps on the disk, and return their epsilon at `DELTA`. Return None if there is no guarantee."""
        if not self._steps:
            return None
        with self._file.open("a") as file:
            os.fsync(file.fileno())
        if any(noise == 0 for noise, _ in self._steps):
            return None
        from opacus.accountants.analysis import rdp

        orders = [1 + tenths / 10 for tenths in range(1, 100, 3)] + [*range(11, 64, 2), 128, 256]
        for noise, rate in self._steps.keys() - self._costs.keys():
            self._costs[noise, rate] = rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=orders)
        spent = sum(steps * self._costs[kind] for kind, steps in self._steps.items())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The best order may be the first or the last.
            return max(float(rdp.get_privacy_spent(orders=orders, rdp=spent, delta=DELTA)[0]), 0)
