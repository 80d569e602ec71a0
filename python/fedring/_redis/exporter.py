"""Makes Redis equal to a job's saved tables, and sends as little as it safely can.

Each server has a *marker*, which says which snapshot its rows are of, and which snapshot they are becoming. A server
that restarts goes back to an earlier point of its own history, marker and rows alike. So changes are enough only if all
markers agree, and name snapshots that the new one descends from. Otherwise every row is written, and all others are
deleted.
"""

from __future__ import annotations

import itertools
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from fedring._core import SavedTables
from fedring._errors import InputError
from fedring._redis.changes import Change, changes_after, deletions, differences
from fedring._redis.client import UnavailableError, key_at_each_server
from fedring._redis.layout import Keys, Marker, Snapshot, TableInfo
from fedring._redis.writer import Writer


class Sent(NamedTuple):
    written: Counter[str]
    deleted: Counter[str]


def snapshot_of(saved: SavedTables) -> Snapshot:
    return [saved.run, saved.round, saved.stamp]


class Exporter:
    """Serves one job's shared tables, or one site's local tables. It is of no use after an error."""

    def __init__(self, url: str, job: str, site: str, replaces: bool) -> None:
        self._writer = Writer(url)
        self._keys = Keys(job)
        self._site = site
        self._replaces = replaces
        self._marker_keys = key_at_each_server(self._writer.client, partial(self._keys.of_marker, site))

    def update(self, saved: SavedTables, last: SavedTables | None) -> Sent | None:
        """Return None if Redis has these rows already. `last` is what this process has exported before."""
        infos, markers = self._infos(), self._markers()
        marker = Marker.agreed_in(markers)
        for table in saved.tables():
            if table not in infos or not self._owns(table, infos[table]) or infos[table].round is None:
                marker = Marker()
        wanted = snapshot_of(saved)
        if marker == Marker(has=wanted) and not any(infos[table].is_changing for table in saved.tables()):
            self._move_round(infos)
            return None
        for server in self._writer.servers:
            server.refuse_eviction()

        changes = self._changes_since(marker, saved, last)
        under_way = Marker(marker.has if changes else None, wanted, secrets.token_hex(8))
        dropped = {table for table, info in infos.items() if info.site == self._site} - saved.tables().keys()
        # Readers must not take the rows that a server has lost for untrained ones.
        self._begin(saved, infos if all(markers) else {}, under_way)
        sent = self._apply(changes or self._replacement(saved, dropped))
        self._finish(saved, dropped, under_way)
        return sent

    def _begin(self, saved: SavedTables, readable: dict[str, TableInfo], under_way: Marker) -> None:
        for table, rules in saved.tables().items():
            info = readable.get(table, TableInfo(self._site, *rules))
            self._set_info(table, info._replace(site=self._site, is_changing=True))
        self._set_marker(under_way)

    def _finish(self, saved: SavedTables, dropped: set[str], under_way: Marker) -> None:
        if Marker.agreed_in(self._markers()) != under_way:
            self._set_marker(Marker())
            raise UnavailableError("Redis was emptied during the export, or another exporter writes these tables too")
        for table in dropped:
            self._writer.call("HDEL", self._keys.tables, table)
        for table, rules in saved.tables().items():
            self._set_info(table, TableInfo(self._site, *rules, saved.round, is_changing=False))
        self._move_round(self._infos())
        self._set_marker(Marker(has=under_way.becomes))

    def _changes_since(self, marker: Marker, saved: SavedTables, last: SavedTables | None) -> Iterator[Change] | None:
        if not marker.has:
            return None
        named = (marker.has, marker.becomes or marker.has)
        if all(run == saved.run and saved.follows(round_, stamp) for run, round_, stamp in named):
            return changes_after(saved, marker.has[1])
        if last and marker == Marker(has=snapshot_of(last)) and last.tables() == saved.tables():
            return differences(last, saved)  # The job has merged its files or gone back, and `last` holds the old ones.
        return None

    def _replacement(self, saved: SavedTables, dropped: set[str]) -> Iterator[Change]:
        own = dropped | saved.tables().keys()
        keys = itertools.chain.from_iterable(server.scan(self._keys.prefix) for server in self._writer.servers)
        yield from deletions(saved, (row for row in map(self._keys.parse_row, keys) if row and row[0] in own))
        yield from changes_after(saved, 0)

    def _apply(self, changes: Iterable[Change]) -> Sent:
        sent = Sent(Counter(), Counter())
        for table, keys, rows, deleted in changes:
            self._writer.delete(self._keys.of_rows(table, deleted.tolist()))
            self._writer.set(self._keys.of_rows(table, keys.tolist()), rows.tolist())
            sent.written[table] += len(keys)
            sent.deleted[table] += len(deleted)
        self._writer.settle()
        return sent

    def _owns(self, table: str, info: TableInfo) -> bool:
        if info.site != self._site and not self._replaces:
            owner = f"site {info.site}" if info.site else "the hub"
            raise InputError(f'Redis has table "{table}" from {owner}; name another database, or pass --force')
        return info.site == self._site

    def _infos(self) -> dict[str, TableInfo]:
        fields = self._writer.call("HGETALL", self._keys.tables)
        return {name.decode(): TableInfo.decode(text) for name, text in zip(fields[::2], fields[1::2], strict=True)}

    def _set_info(self, table: str, info: TableInfo) -> None:
        self._writer.call("HSET", self._keys.tables, table, info.encode())

    def _move_round(self, infos: dict[str, TableInfo]) -> None:
        """The hub and a site may export to the same database. The round is then the one that both have reached."""
        reached = b"%d" % min(info.round for info in infos.values() if info.round is not None)
        if self._writer.call("GET", self._keys.round) != reached:
            self._writer.call("SET", self._keys.round, reached)

    def _markers(self) -> list[bytes | None]:
        return [self._writer.call("GET", key) for key in self._marker_keys]

    def _set_marker(self, marker: Marker) -> None:
        for key in self._marker_keys:
            self._writer.call("SET", key, marker.encode())
