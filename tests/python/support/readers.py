"""Feeds any bytes to the package's own readers, which may only accept them or refuse them cleanly."""

from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

import fedring
from fedring import _codec
from fedring._redis.layout import Keys, Marker, TableInfo
from fedring._table_file import FileTables
from fedring._track.log import EventLog

RELEASED = Path(__file__).parents[2] / "fixtures/0.1.0/mlp/saved"


def with_length(data):
    """The first byte is the header's length, so that a change in the header need not break the rest."""
    return data[:1] + bytes(7) + data[1:]


def read_state(data, _):
    _codec.decode(memoryview(bytearray(with_length(data))), {"own": [min]})


def read_tables(data, folder):
    (folder / "tables").write_bytes(with_length(data))
    tables = FileTables(folder / "tables")
    for name in tables.names():
        is_found, rows = tables.find(name, np.arange(3))
        assert rows.shape == (is_found.sum(), tables.dim(name))
        tables.rule(name)


def read_table_info(data, _):
    Keys("job").parse_row(data)
    info = TableInfo.decode(data)
    assert info.dim > 0


def read_marker(data, _):
    marker = Marker.agreed_in([data])
    if not marker.has:
        raise fedring.InputError("it names no snapshot")
    assert all(len(each) == 3 for each in (marker.has, marker.becomes or marker.has))


def read_events(data, folder):
    (folder / "events.jsonl").write_bytes(data + b"\n")
    EventLog(folder).read_on()


def read_manifest(data, folder):
    (folder / "checkpoint").mkdir(exist_ok=True)
    (folder / "checkpoint/manifest.json").write_bytes(data)
    EventLog(folder).run_name()


def any_accepts(data, folder):
    accepted = False
    for read in (read_state, read_tables, read_table_info, read_marker, read_events, read_manifest):
        try:
            read(data, folder)
            accepted = True
        except (fedring.InputError, fedring.RunError):
            pass
    return accepted


def encoded(state):
    buffers = []
    _codec.encode(state, lambda size: buffers.append(bytearray(size)) or memoryview(buffers[0]))
    return bytes(buffers[0])


def seeds():
    states = [{"own": [max], "t": torch.ones(2), 1: (b"x", {2})}, [np.arange(3), torch.eye(2).to_sparse()]]
    tables = {"t.keys": np.arange(2), "t.values": np.ones((2, 3), np.float32)}
    files = [*map(encoded, states), safetensors.numpy.save(tables, {"t.seed": "1", "t.std": "0.1"})]
    texts = [TableInfo("eu", 2, 1, 0.1, 3).encode(), Marker([1, 2, 3], [1, 3, 4]).encode(), '{"progress":{"run":17}}']
    events = (RELEASED / "events.jsonl").read_bytes().splitlines()
    return [each[:1] + each[8:] for each in files] + [each.encode() for each in texts] + events
