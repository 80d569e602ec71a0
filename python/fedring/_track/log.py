"""Reads what is to be tracked from a job's output folder."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from fedring._errors import MALFORMED, InputError


class Series(NamedTuple):
    site: str
    """A realm, or empty for the overall metric."""
    name: str
    """As in "train/loss" or "eval/auc"."""


class Point(NamedTuple):
    value: float
    time: float


Points = dict[tuple[Series, int], Point]
"""By series and round."""


@dataclass
class Record:
    """All that the event log says of a run."""

    job: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """How each overall metric came about, and which model is the best."""
    points: Points = field(default_factory=dict)
    round: int = 0
    started: float = 0
    ending: str | None = None
    """The last event, if that is "done" or "failed"."""

    def note(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        self.job = event["job"]
        self.started = self.started or event["time"]
        self.ending = kind if kind in ("done", "failed") else None
        if kind == "start":
            self.params = event.get("params", {})
            self.settings = event.get("settings", {})
        elif kind == "round":
            self.round = event["round"]
            self._add(event, "", "train", event["metrics"])
            self._add(event, "", "round", {key: event[key] for key in ("seconds", "samples")})
            for site, metrics in _training_by_site(event["commits"]).items():
                self._add(event, site, "train", metrics)
        elif kind == "eval":
            self._note_evaluation(event)

    def _note_evaluation(self, event: dict[str, Any]) -> None:
        self._add(event, "", "eval", event["metrics"])
        for site, part in event["realms"].items():
            self._add(event, site, "eval", part["metrics"])
        for name, coverage in event.get("coverage", {}).items():
            self._add(event, "", "eval_sites", {name: coverage["sites"]})
            how = "pooled over" if coverage["pooled"] else "mean of"
            self.notes[f"eval/{name}"] = f"{how} {', '.join(coverage['realms'])}"
        if best := event.get("best"):
            self.notes["best"] = f"{best['metric']} {best['value']:.6g} in round {best['round']}"

    def _add(self, event: dict[str, Any], site: str, group: str, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self.points[Series(site, f"{group}/{name}"), event["round"]] = Point(float(value), event["time"])


def _training_by_site(commits: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """A realm without a ring has a commit for each trainer, so a site's value is their mean by samples."""
    parts: dict[str, dict[str, list[tuple[float, int]]]] = {}
    for commit in commits:
        for name, value in commit.get("metrics", {}).items():
            samples = commit.get("metric_samples", {}).get(name, commit["samples"])
            parts.setdefault(commit["realm"], {}).setdefault(name, []).append((value, max(samples, 1)))
    return {site: {name: _mean(pairs) for name, pairs in metrics.items()} for site, metrics in parts.items()}


def _mean(pairs: list[tuple[float, int]]) -> float:
    total = sum(weight for _, weight in pairs)
    return sum(value * (weight / total) for value, weight in pairs)


class EventLog:
    """A job's event log, which may be growing. A job that goes back to a checkpoint cuts its log."""

    def __init__(self, out: Path) -> None:
        self._path = out / "events.jsonl"
        self._manifest = out / "checkpoint" / "manifest.json"
        self._offset = 0
        self._last_line = b""
        self.record = Record()

    def run_name(self) -> str | None:
        """The time at which the run began, which names it through all restarts. None before its first checkpoint."""
        if not self._manifest.exists():
            return None
        try:
            run = json.loads(self._manifest.read_bytes())["progress"]["run"]
            seconds, microseconds = divmod(run, 10**6)
            return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y%m%d-%H%M%S}-{microseconds:06d}"
        except (OSError, *MALFORMED) as error:
            raise InputError(f"{self._manifest}: the checkpoint is damaged: {error!r}") from None

    def read_on(self) -> bool:
        """Bring `record` up to date. Return whether it has changed."""
        if not self._path.exists():
            return False
        with self._path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                self._offset, self._last_line, self.record = file.seek(0), b"", Record()
            before = self._offset
            for line in file:
                if not line.endswith(b"\n"):
                    break
                try:
                    self.record.note(json.loads(line))
                except MALFORMED:
                    raise InputError(f"{self._path}: the line at byte {self._offset} is not an event") from None
                self._offset, self._last_line = self._offset + len(line), line
        return self._offset != before
