"""Connects to a server or to a cluster, and words redis-py's errors."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.connection import parse_url

from fedring._errors import InputError, RunError

_TIMEOUT_SECONDS = 30
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class UnavailableError(RunError):
    """Another attempt may succeed."""


def require_usable(url: str) -> None:
    """No message quotes the URL, which may have a password."""
    try:
        options, parts = parse_url(url).keys(), urlsplit(url)
    except ValueError:
        options, parts = set(), urlsplit("")
    if "@" in url or options & {"username", "password"}:
        raise InputError("other users can read a command line, so set FEDRING_REDIS_USER and FEDRING_REDIS_PASSWORD")
    if parts.scheme not in ("redis", "rediss") or not re.fullmatch(r"/?\d*", parts.path):
        raise InputError("expected a URL like redis://HOST:PORT/DATABASE, or rediss:// for TLS")
    if options - {"host", "port", "db", "connection_class", *(_TLS_OPTIONS if parts.scheme == "rediss" else ())}:
        raise InputError(f"a URL has options only with rediss://, and only {', '.join(_TLS_OPTIONS)}")


def connect(url: str) -> Any:
    """Return a client for the server, or for the whole cluster if the server is a node of one."""
    require_usable(url)
    settings: dict[str, Any] = {
        "username": os.environ.get("FEDRING_REDIS_USER") or None,
        "password": os.environ.get("FEDRING_REDIS_PASSWORD") or None,
        "protocol": 2,
        "socket_timeout": _TIMEOUT_SECONDS,
    }
    server: Any = redis.Redis.from_url(url, **settings)
    try:
        server.execute_command("CLUSTER", "SLOTS")
    except exceptions.ResponseError:
        return server
    server.close()
    return redis.RedisCluster.from_url(url, **settings)


def server_of(client: Any, key: bytes) -> Any:
    if not isinstance(client, redis.RedisCluster):
        return client
    return client.get_redis_connection(client.get_node_from_key(key))


def servers_of(client: Any) -> list[Any]:
    """Return a client for each server that takes writes."""
    if not isinstance(client, redis.RedisCluster):
        return [client]
    primaries = {nodes[0].name: nodes[0] for nodes in client.nodes_manager.slots_cache.values()}
    return [client.get_redis_connection(node) for node in primaries.values()]


def key_at_each_server(client: Any, key_with: Callable[[int], bytes]) -> list[bytes]:
    """Return, for each server, the first of the numbered keys that belongs there."""
    return [
        next(key for key in map(key_with, itertools.count()) if server_of(client, key) is server)
        for server in servers_of(client)
    ]


def get_all(client: Any, keys: list[bytes]) -> list[bytes | None]:
    get = client.mget_nonatomic if isinstance(client, redis.RedisCluster) else client.mget
    values: list[bytes | None] = get(keys) if keys else []
    return values


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn redis-py's exceptions into fedring's."""
    try:
        yield
    except exceptions.AuthenticationError:
        raise InputError("Redis has refused the login; set FEDRING_REDIS_USER and FEDRING_REDIS_PASSWORD") from None
    except exceptions.OutOfMemoryError:
        raise RunError("Redis is full; raise its maxmemory, and export again") from None
    except exceptions.ReadOnlyError:
        raise RunError("Redis is read-only; name the primary, and not a replica") from None
    except (
        exceptions.AskError,
        exceptions.ClusterError,
        exceptions.ConnectionError,
        exceptions.RedisClusterException,
        exceptions.TimeoutError,
        exceptions.TryAgainError,
    ) as error:
        raise UnavailableError(f"Redis is not available: {error}") from None
    except exceptions.RedisError as error:
        raise RunError(f"Redis has refused a command: {error}") from None
