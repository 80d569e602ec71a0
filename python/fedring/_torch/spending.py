"""What a trainer's DP-SGD has spent, in a file beside its saved state that no restart or rewind takes back.

The file has a line of JSON for each step, which is written before that step's gradient can leave the process.

A round that is trained again may draw the same batches, since the trainer's generators are restored. So all
trainings of one step are charged as one draw of a batch, with the noise that their mean has.
"""

from __future__ import annotations

import functools
import json
import math
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

DELTA = 1e-5
_VERSION = 1
_ORDERS = [*(1 + tenths / 10 for tenths in range(1, 100, 3)), *range(11, 64, 2), 128, 256]


@functools.cache
def _divergences(noise: float, rate: float) -> Any:
    from opacus.accountants.analysis import rdp

    return rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=_ORDERS)


class Spending:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._steps: dict[tuple[int, int], tuple[float, float]] = {}  # By round and step: the noise and the rate.
        self._counts: Counter[tuple[float, float]] = Counter()  # Of those values.
        self._round = self._step = 0
        self.has_repeated = False
        """Whether some round has been trained twice."""
        for line in file.read_text().splitlines() if file.exists() else []:
            if line.endswith("}"):  # A crash may have cut a line short.
                self._add(json.loads(line))

    def begin_round(self, number: int) -> None:
        self._round, self._step = number, 0
        self.has_repeated |= (number, 0) in self._steps

    def charge(self, noise: float, rate: float) -> None:
        line = {"version": _VERSION, "round": self._round, "step": self._step, "noise": noise, "rate": rate}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a") as file:
            file.write(f"\n{json.dumps(line)}")
        self._add(line)
        self._step += 1

    def _add(self, line: dict[str, Any]) -> None:
        place, noise, rate = (line["round"], line["step"]), line["noise"], line["rate"]
        if before := self._steps.get(place):
            self.has_repeated = True
            self._counts -= Counter([before])
            noise, rate = noise and noise * before[0] / math.hypot(noise, before[0]), max(rate, before[1])
        self._steps[place] = noise, rate
        self._counts[noise, rate] += 1

    def end_round(self) -> float | None:
        """Put the steps on the disk, and return their epsilon at `DELTA`. Return None if there is no guarantee."""
        from opacus.accountants.analysis import rdp

        with self._file.open("a") as file:
            os.fsync(file.fileno())
        if any(noise == 0 for noise, _ in self._counts):
            return None
        spent = sum(count * _divergences(*kind) for kind, count in self._counts.items())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The best order may be the first or the last.
            return max(float(rdp.get_privacy_spent(orders=_ORDERS, rdp=spent, delta=DELTA)[0]), 0)
