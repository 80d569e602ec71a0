"""The keys that a job has in Redis. docs/serving.md describes them."""

from __future__ import annotations

import json
from typing import NamedTuple

from fedring._errors import MALFORMED, InputError

_VERSION = 1


class Keys:
    def __init__(self, job: str) -> None:
        self.prefix = f"fedring:{job}:".encode()
        self.round = self.prefix + b"round"
        self.tables = self.prefix + b"tables"

    def of_rows(self, table: str, keys: list[int]) -> list[bytes]:
        template = (self.prefix + table.encode()).replace(b"%", b"%%") + b":%d"
        return [template % key for key in keys]

    def parse_row(self, key: bytes) -> tuple[str, int] | None:
        """Return the table and the key of a row, or None for any other key with the job's prefix."""
        table, _, digits = key[len(self.prefix) :].rpartition(b":")
        try:
            name, number = table.decode(), int(digits)
        except ValueError:
            return None
        return (name, number) if b"%d" % number == digits and -(2**63) <= number < 2**63 else None

    def of_marker(self, site: str, tag: int) -> bytes:
        """In a cluster, the tag alone decides which node has the key."""
        return self.prefix + f"export{{{tag}}}{site}".encode()


class TableInfo(NamedTuple):
    """A field of the hash `Keys.tables`."""

    site: str
    """Empty for a shared table."""
    dim: int
    seed: int
    std: float
    round: int | None = None
    """The last round whose rows were all there."""
    is_changing: bool = True

    def encode(self) -> str:
        return json.dumps({"version": _VERSION, **self._asdict()})

    @classmethod
    def decode(cls, text: bytes) -> TableInfo:
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) > _VERSION:
                raise ValueError(f"it has version {version} of the layout; upgrade fedring")
            if (info := cls(**fields)).dim < 1 or not isinstance(info.dim, int):
                raise ValueError(f"its dim is {info.dim}")
        except MALFORMED as error:
            raise InputError(f"the description of a table in Redis cannot be read: {error}") from None
        return info


Snapshot = list[int]
"""A run, a round and a stamp."""


class Marker(NamedTuple):
    """What a server has of the hub's tables, or of one site's."""

    has: Snapshot | None = None
    becomes: Snapshot | None = None
    writer: str = ""
    """A random word, while rows are being written."""

    def encode(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def agreed_in(cls, texts: list[bytes | None]) -> Marker:
        """Return an empty marker unless all servers have the same, and that one is intact."""
        text, *others = set(texts)
        try:
            marker = cls(**json.loads(text)) if text and not others else cls()
            named = [each for each in (marker.has, marker.becomes) if each is not None]
            return marker if all(list(map(type, each)) == [int, int, int] for each in named) else cls()
        except MALFORMED:
            return cls()
