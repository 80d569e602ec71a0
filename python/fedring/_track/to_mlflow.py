"""A run in MLflow. Its experiment is named after the job's federation, and a tag holds fedring's name for it."""

from __future__ import annotations

import json
import os
import re
import zlib

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from fedring._track.log import Points, Record, Series

RUN_TAG = "fedring.run"
LONGEST_KEY = 250
LONGEST_VALUE = 5000


def key_for(name: str) -> str:
    """MLflow takes only some characters, and nothing that a path would resolve. A checksum keeps other names apart."""
    parts = [re.sub(r"[^\w\-. ]|^\.|^$", "_", part) for part in name.split("/")]
    key = "/".join(parts)
    return (
        key if key == name and len(key) <= LONGEST_KEY else f"{key[: LONGEST_KEY - 9]}-{zlib.crc32(name.encode()):08x}"
    )


def key_of(series: Series) -> str:
    return key_for(f"sites/{series.site}/{series.name}" if series.site else series.name)


class Run:
    def __init__(self, destination: str, record: Record, name: str) -> None:
        self._client = MlflowClient(destination)
        self._name = name
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or record.settings.get("federation", record.job)
        known = self._client.get_experiment_by_name(experiment)
        self._experiment = known.experiment_id if known else self._client.create_experiment(experiment)
        runs = self._client.search_runs([self._experiment], f"tags.`{RUN_TAG}` = '{name}'")
        self._id: str | None = runs[0].info.run_id if runs else None
        self.place = f"MLflow's experiment {experiment}"

    def stored(self, wanted: Points) -> dict[tuple[Series, int], float]:
        if not self._id:
            return {}
        keys = self._client.get_run(self._id).data.metrics
        known = {key_of(series): series for series, _ in wanted}
        return {
            (known.get(key, Series("", key)), metric.step): metric.value
            for key in keys
            for metric in self._client.get_metric_history(self._id, key)
        }

    def rounded(self, value: float) -> float:
        return value

    def clear(self) -> None:
        if self._id:
            self._client.delete_run(self._id)
        self._id = None

    def write(self, record: Record, points: Points) -> None:
        if not self._id:
            tags = {RUN_TAG: self._name}
            self._id = self._client.create_run(
                self._experiment, int(1000 * record.started), tags, record.job
            ).info.run_id
        params = {key: value if isinstance(value, str) else json.dumps(value) for key, value in record.params.items()}
        notes = record.notes | {f"job/{key}": value for key, value in record.settings.items()}
        self._client.log_batch(
            self._id,
            [
                Metric(key_of(series), point.value, int(1000 * point.time), step)
                for (series, step), point in points.items()
            ],
            [Param(key_for(key), value[:LONGEST_VALUE]) for key, value in params.items()],
            [RunTag(key_for(key), value[:LONGEST_VALUE]) for key, value in notes.items()],
            synchronous=True,
        )
        if record.ending:
            self._client.set_terminated(self._id, "FINISHED" if record.ending == "done" else "FAILED")
        else:
            self._client.update_run(self._id, "RUNNING")
