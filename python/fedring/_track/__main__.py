"""Started by `fedring track`, with the arguments OUT LIBRARY DESTINATION (follow | once)."""

from __future__ import annotations

import importlib
import os
import sys
import time
from pathlib import Path
from typing import Protocol

from fedring._errors import InputError
from fedring._track.log import EventLog, Points, Record, Series

POLL_SECONDS = 1


class Tracker(Protocol):
    """One run in a tracker."""

    def stored(self, wanted: Points) -> dict[tuple[Series, int], float]:
        """Return the values that the tracker has. It may leave out series that are not in `wanted`."""

    def rounded(self, value: float) -> float:
        """Return the value as the tracker would store it."""

    def clear(self) -> None: ...

    def write(self, record: Record, points: Points) -> None:
        """Add the points, and bring everything else up to date."""


class Copy:
    """Keeps a tracker's run equal to the log. What the tracker has is read back, so no point is written twice."""

    def __init__(self, tracker: Tracker, record: Record) -> None:
        self._tracker = tracker
        self._stored = tracker.stored(record.points)
        self._checked: Record | None = None

    def update(self, record: Record) -> int:
        """Return the number of new points."""
        if record is not self._checked and self._is_outdated_by(record):
            self._tracker.clear()
            self._stored = {}
        self._checked = record
        points = {key: point for key, point in record.points.items() if key not in self._stored}
        self._tracker.write(record, points)
        self._stored |= {key: self._tracker.rounded(point.value) for key, point in points.items()}
        return len(points)

    def _is_outdated_by(self, record: Record) -> bool:
        """Whether the job has gone back to a checkpoint. No tracker can take a single point back."""
        return any(
            value != self._tracker.rounded(record.points[key].value) if key in record.points else key[1] >= record.round
            for key, value in self._stored.items()
        )


def track(out: Path, library: str, destination: str, follows: bool) -> None:
    log = EventLog(out)
    log.read_on()
    while not (name := log.run_name()) or not log.record.job:
        if not follows or log.record.ending:
            raise InputError(f"{out}: no job has begun its rounds there; name the job's --out folder")
        time.sleep(POLL_SECONDS)
        log.read_on()
    tracker = importlib.import_module(f"fedring._track.to_{library}").Run(destination, log.record, name)
    copy = Copy(tracker, log.record)
    count = copy.update(log.record)
    while follows and not log.record.ending and log.run_name() == name:
        time.sleep(POLL_SECONDS)
        if log.read_on() and log.run_name() == name:
            count += copy.update(log.record)
    print(f"job {log.record.job}: {count} new points, up to round {log.record.round}, in {tracker.place}")


def main(out: str, library: str, destination: str, mode: str) -> int:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    try:
        track(Path(out), library, destination, mode == "follow")
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # The trackers' libraries pass on the errors of their databases and connections.
        print(f"fedring track: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
