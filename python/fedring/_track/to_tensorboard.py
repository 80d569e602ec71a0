"""A run as the folder DIR/JOB/RUN of TensorBoard's event files. Each site's curves are in a folder below it."""

from __future__ import annotations

import json
import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fedring._track.log import Points, Record, Series


class Run:
    def __init__(self, destination: str, record: Record, name: str) -> None:
        self.place = Path(destination) / record.job / name
        self._writers: dict[str, Any] = {}
        self._described: dict[str, bytes] = {}  # The last summary under each tag that is no scalar.

    def stored(self, wanted: Points) -> dict[tuple[Series, int], float]:
        values = {}
        for path in sorted(self.place.rglob("events.out.tfevents.*")):
            site = "" if path.parent == self.place else str(path.parent.relative_to(self.place / "sites"))
            for event in LegacyEventFileLoader(str(path)).Load():
                for each in event.summary.value:
                    if each.HasField("simple_value"):
                        values[Series(site, each.tag), event.step] = each.simple_value
                    else:
                        self._described[each.tag] = each.SerializeToString()
        return values

    def rounded(self, value: float) -> float:
        largest = float(np.finfo(np.float32).max)
        return float(np.float32(np.clip(value, -largest, largest)))

    def clear(self) -> None:
        for writer in self._writers.values():
            writer.close()
        self._writers, self._described = {}, {}
        shutil.rmtree(self.place)

    def write(self, record: Record, points: Points) -> None:
        events = defaultdict(list)
        for summary in self._new_descriptions(record):
            events[""].append(Event(wall_time=time.time(), step=record.round, summary=summary))
        for (series, step), point in points.items():
            summary = Summary(value=[Summary.Value(tag=series.name, simple_value=self.rounded(point.value))])
            events[series.site].append(Event(wall_time=point.time, step=step, summary=summary))
        for site, own in events.items():
            if site not in self._writers:
                self._writers[site] = EventFileWriter(str(self.place / "sites" / site if site else self.place), 1000)
            for event in own:
                self._writers[site].add_event(event)
            self._writers[site].flush()

    def _new_descriptions(self, record: Record) -> list[Any]:
        # TensorBoard shows text as Markdown, in which an indented line stays as it is.
        texts = record.notes | {"params": record.params, "settings": record.settings}
        summaries = [
            text_pb(f"about/{tag}", "    " + json.dumps(text, ensure_ascii=False)) for tag, text in texts.items()
        ]
        summaries = [
            each for each in summaries if self._described.get(each.value[0].tag) != each.value[0].SerializeToString()
        ]
        if record.params and "about/params" not in self._described:
            plain = {
                key: value if isinstance(value, (int, float, str)) else json.dumps(value)
                for key, value in record.params.items()
            }
            summaries.append(hparams_pb(plain, f"{record.job}/{self.place.name}", record.started))
        self._described |= {each.value[0].tag: each.value[0].SerializeToString() for each in summaries}
        return summaries
