"""Started by `fedring export` and `fedring import`, with one of these lists of arguments:

export OUT URL SITE (follow | once) (force | refuse)
import URL JOB OUT SITE
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from fedring._core import SavedTables, TableImport
from fedring._errors import Error, InputError, RunError
from fedring._redis.client import UnavailableError, clear_errors
from fedring._redis.exporter import Exporter, Sent
from fedring._redis.reader import RedisTables
from fedring._track.log import EventLog

POLL_SECONDS = 0.25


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


def follow(out: str, url: str, site: str, replaces: bool) -> None:
    """Outlasts a server that is away. A site's own folder has no event log, so there this never returns."""
    os.nice(10)
    log, exporter, last, is_waiting = EventLog(Path(out)), None, None, False
    while True:
        log.read_on()
        saved = SavedTables.open(out, site) if log.record.ending else SavedTables.find(out, site)
        try:
            if saved:
                with clear_errors():
                    if not exporter or (last and last.job != saved.job):
                        exporter = exporter_for(saved, url, site, replaces)
                    if sent := exporter.update(saved, last):
                        report(saved, sent)
                last, is_waiting = saved, False
            if log.record.ending:
                return
        except UnavailableError as error:
            if not is_waiting:
                print(f"fedring export: {error}; still trying", file=sys.stderr, flush=True)
            exporter, is_waiting = None, True
        time.sleep(POLL_SECONDS)


def import_tables(url: str, job: str, out: str, site: str) -> None:
    """Takes the shared tables, or with `site` the local ones."""
    source = RedisTables(url, job)
    infos = {name: info for name, info in source.infos.items() if bool(info.site) == bool(site)}
    if not infos:
        raise InputError(f'Redis has no {"local" if site else "shared"} table of job "{job}"')
    imports, counts = [], {}
    for name, info in infos.items():
        if info.is_changing:
            raise RunError(f'an export of table "{name}" is under way or was cut short; let one finish')
        imports.append(table := TableImport(out, site, name, info.dim, skips_repeats=True))
        for keys in source.scan(name):
            is_found, rows = source.find(name, keys)
            table.add(keys[is_found], rows)
        counts[name] = table.write_draft()
    if not infos.items() <= source.read_infos().items():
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
