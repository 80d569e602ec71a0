"""Started by `fedring export` and `fedring import`, with one of these lists of arguments:

export OUT URL SITE (follow | once) (force | refuse)
import URL JOB OUT SITE
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from fedring._core import SavedTables, TableImport
from fedring._errors import Error, InputError, RunError
from fedring._redis.client import UnavailableError, clear_errors, require_usable
from fedring._redis.exporter import Exporter, Sent
from fedring._redis.layout import Marker
from fedring._redis.reader import RedisTables
from fedring._track.log import EventLog

POLL_SECONDS = 0.25
RESUME_SECONDS = 10
"""A job that had ended before the exporter started may be about to resume."""


def exporter_for(saved: SavedTables, url: str, site: str, replaces: bool) -> Exporter:
    if not saved.job:
        raise InputError("the site's folder does not describe its tables yet; start one of its trainers once")
    return Exporter(url, saved.job, site, replaces)


def report(saved: SavedTables, sent: Sent) -> None:
    for table in saved.tables():
        counts = f"{sent.written[table]} written, {sent.deleted[table]} deleted"
        print(f"{repr(table)[1:-1]}: {counts}, after round {saved.round}", flush=True)


def export_once(out: str, url: str, site: str, replaces: bool) -> None:
    saved = SavedTables.open(out, site)
    with clear_errors():
        sent = exporter_for(saved, url, site, replaces).update(saved, None)
    if sent:
        report(saved, sent)
    else:
        print(f"Redis has round {saved.round} already")


def found(out: str, site: str) -> SavedTables | None:
    """A job that goes back moves its files one at a time, so they may seem damaged for a moment."""
    for _ in range(3):
        with suppress(InputError):
            return SavedTables.find(out, site)
        time.sleep(POLL_SECONDS)
    return SavedTables.find(out, site)


def follow(out: str, url: str, site: str, replaces: bool) -> None:
    """Outlasts a server that is away. A site's own folder has no event log, so there this never returns."""
    require_usable(url)
    os.nice(10)
    log, exporter, last, is_waiting = EventLog(Path(out)), None, None, False
    log.read_on()
    earliest_end = time.monotonic() + RESUME_SECONDS * bool(log.record.ending)
    while True:
        log.read_on()
        earliest_end *= bool(log.record.ending)
        saved = SavedTables.open(out, site) if log.record.ending else found(out, site)
        try:
            if saved:
                with clear_errors():
                    if not exporter or (last and last.job != saved.job):
                        exporter = exporter_for(saved, url, site, replaces)
                    if sent := exporter.update(saved, last):
                        report(saved, sent)
                last, is_waiting = saved, False
                if log.record.ending and time.monotonic() >= earliest_end:
                    print(f"the job has ended, and Redis has round {saved.round}")
                    return
        except UnavailableError as error:
            if not is_waiting:
                print(f"fedring export: {error}; still trying", file=sys.stderr, flush=True)
            exporter, is_waiting = None, True
        time.sleep(POLL_SECONDS)


def import_tables(url: str, job: str, out: str, site: str) -> None:
    """Takes the shared tables, or with `site` that site's local ones."""
    source = RedisTables(url, job)
    infos = {name: info for name, info in source.infos.items() if info.site == site}
    if not infos:
        owners = ", ".join(sorted({f"site {info.site}" if info.site else "the hub" for info in source.infos.values()}))
        raise InputError(f'Redis has tables of job "{job}" only from {owners}')
    marker = Marker.agreed_in(source.markers(site))
    if not marker.has or marker.becomes:
        raise RunError("Redis has lost rows, or an export is under way or was cut short; let an export finish")
    imports, counts = [], {}
    for name, info in infos.items():
        imports.append(table := TableImport(out, site, name, info.dim, skips_repeats=True))
        for keys in source.scan(name):
            is_found, rows = source.find(name, keys)
            table.add(keys[is_found], rows)
        counts[name] = table.write_draft()
    if Marker.agreed_in(source.markers(site)) != marker:
        raise RunError("the tables in Redis have changed during the import; stop their exporter, and import again")
    for table, (name, count) in zip(imports, counts.items(), strict=True):
        table.publish()
        print(f"{repr(name)[1:-1]}: {count} row{'s' * (count != 1)} imported")


def main(command: str, *arguments: str) -> int:
    try:
        if command == "import":
            import_tables(*arguments)
        else:
            out, url, site, mode, existing = arguments
            (follow if mode == "follow" else export_once)(out, url, site, existing == "force")
    except KeyboardInterrupt:
        return 130
    except Error as error:
        print(f"fedring {command}: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
