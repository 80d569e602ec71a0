"""Pipelined commands, over one connection to each server that takes writes.

redis-py's clients reconnect without a word. A server may have restarted and lost rows by then, so these connections are
never renewed. After any error, the exporter begins again from what the servers say that they have.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.crc import key_slot

from fedring._errors import InputError
from fedring._redis.client import connect, server_of, servers_of

_MOST_UNANSWERED = 256
_BYTES_IN_COMMAND = 1 << 17
_KEYS_IN_COMMAND = 1000


class Server:
    def __init__(self, client: Any) -> None:
        self._connection = client.connection_pool.get_connection()
        self._unanswered = 0

    def send(self, *words: object) -> None:
        self._connection.send_command(*words, check_health=False)
        self._unanswered += 1
        if self._unanswered > _MOST_UNANSWERED:
            self.settle(_MOST_UNANSWERED // 2)

    def settle(self, unanswered: int = 0) -> None:
        """Wait for the replies, and raise the first error among them."""
        while self._unanswered > unanswered:
            self._connection.read_response()
            self._unanswered -= 1

    def call(self, *words: object) -> Any:
        self.settle()
        self._connection.send_command(*words, check_health=False)
        return self._connection.read_response()

    def scan(self, prefix: bytes) -> Iterator[bytes]:
        """A job's name has no character that is special in a pattern."""
        cursor = None
        while cursor != b"0":
            cursor, keys = self.call("SCAN", cursor or 0, "MATCH", prefix + b"*", "COUNT", _KEYS_IN_COMMAND)
            yield from keys

    def refuse_eviction(self) -> None:
        try:
            memory = self.call("INFO", "memory").split()
        except redis.ResponseError:
            return  # This user may not ask.
        if b"maxmemory:0" not in memory and any(each.startswith(b"maxmemory_policy:allkeys") for each in memory):
            raise InputError("Redis would drop rows once it is full; set its maxmemory-policy to noeviction")


class Writer:
    def __init__(self, url: str) -> None:
        self.client = connect(url)
        self._is_cluster = isinstance(self.client, redis.RedisCluster)
        self._servers = {client: Server(client) for client in servers_of(self.client)}
        self.servers = list(self._servers.values())

    def server_of(self, key: bytes) -> Server:
        return self._servers[server_of(self.client, key)]

    def call(self, command: str, key: bytes, *words: object) -> Any:
        return self.server_of(key).call(command, key, *words)

    def set(self, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        most = min(_KEYS_IN_COMMAND, _BYTES_IN_COMMAND // len(values[0]) + 1) if values else 1
        for group in self._groups(list(zip(keys, values, strict=True)), most):
            self.server_of(group[0][0]).send("MSET", *itertools.chain.from_iterable(group))

    def delete(self, keys: Sequence[bytes]) -> None:
        for group in self._groups(list(zip(keys, strict=True)), _KEYS_IN_COMMAND):
            self.server_of(group[0][0]).send("DEL", *itertools.chain.from_iterable(group))

    def settle(self) -> None:
        for server in self.servers:
            server.settle()

    def _groups(self, items: list[tuple[bytes, ...]], most: int) -> Iterator[list[tuple[bytes, ...]]]:
        """In a cluster, the keys of one command must have the same slot."""
        by_slot = defaultdict(list, {} if self._is_cluster else {0: items})
        for item in items if self._is_cluster else ():
            by_slot[key_slot(item[0])].append(item)
        for each in by_slot.values():
            for first in range(0, len(each), most):
                yield each[first : first + most]
