"""Reads the tables that an export has put into Redis."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedring._errors import InputError, RunError
from fedring._redis.client import clear_errors, connect, get_all, key_at_each_server, servers_of
from fedring._redis.layout import Keys, TableInfo

_BYTES_AT_ONCE = 1 << 20


class RedisTables:
    def __init__(self, url: str, job: str) -> None:
        self._keys = Keys(job)
        self._marker_keys: dict[str, list[bytes]] = {}
        with clear_errors():
            self._client = connect(url)
        self.infos = self.read_infos()
        if not self.infos:
            raise InputError(f'Redis has no table of job "{job}"; run fedring export, and let it finish')

    def read_infos(self) -> dict[str, TableInfo]:
        """Return the tables that have had all their rows at some time."""
        with clear_errors():
            fields = self._client.hgetall(self._keys.tables)
        infos = {name.decode(): TableInfo.decode(text) for name, text in sorted(fields.items())}
        return {name: info for name, info in infos.items() if info.round is not None}

    def markers(self, site: str) -> list[bytes | None]:
        with clear_errors():
            if site not in self._marker_keys:
                self._marker_keys[site] = key_at_each_server(self._client, partial(self._keys.of_marker, site))
            return get_all(self._client, self._marker_keys[site])

    def names(self) -> list[str]:
        return list(self.infos)

    def dim(self, table: str) -> int:
        return self.infos[table].dim

    def rule(self, table: str) -> tuple[int, float]:
        """Asks each time, so that the rows of a server that was emptied are not taken for untrained ones."""
        if (info := self.read_infos().get(table)) is None or not all(self.markers(info.site)):
            raise RunError(f'Redis has lost table "{table}" or a part of it; export it again')
        return info.seed, info.std

    def find(self, table: str, keys: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        dim, values = self.dim(table), []
        with clear_errors():
            for first in range(0, len(keys), at_once := _BYTES_AT_ONCE // (4 * dim + 64)):
                values += get_all(self._client, self._keys.of_rows(table, keys[first : first + at_once].tolist()))
        rows = [each for each in values if each is not None]
        if any(len(row) != 4 * dim for row in rows):
            raise RunError(f'table "{table}" in Redis has a row that is not {dim} numbers wide')
        is_found = np.array([each is not None for each in values], bool)
        return is_found, np.frombuffer(b"".join(rows), "<f4").reshape(-1, dim)

    def scan(self, table: str) -> Iterator[NDArray[np.int64]]:
        """Yield all keys of the table, in batches. A key may come twice."""
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._keys.prefix + table.encode()) + b":*"
        at_once = _BYTES_AT_ONCE // (4 * self.dim(table) + 64)
        with clear_errors():
            for server in servers_of(self._client):
                rows = map(self._keys.parse_row, server.scan_iter(pattern, count=1000))
                keys = (row[1] for row in rows if row and row[0] == table)
                while (batch := np.fromiter(itertools.islice(keys, at_once), np.int64)).size:
                    yield batch
