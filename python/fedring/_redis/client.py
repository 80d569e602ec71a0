"""Connects to a server or to a cluster, and words redis-py's errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.connection import parse_url

from fedring._errors import InputError, RunError

_TIMEOUT_SECONDS = 30


class UnavailableError(RunError):
    """Another attempt may succeed."""


def connect(url: str) -> Any:
    """Return a client for the server, or for the whole cluster if the server is a node of one."""
    try:
        options = parse_url(url)
        is_understood = re.fullmatch(r"rediss?", urlsplit(url).scheme) and re.fullmatch(r"/?\d*", urlsplit(url).path)
    except ValueError:
        options, is_understood = {}, None
    if "@" in url or options.keys() & {"username", "password"}:
        raise InputError("other users can read a command line, so set FEDRING_REDIS_USER and FEDRING_REDIS_PASSWORD")
    if not is_understood:
        raise InputError("expected a URL like redis://HOST:PORT/DATABASE, or rediss:// for TLS")
    settings: dict[str, Any] = {
        "username": os.environ.get("FEDRING_REDIS_USER") or None,
        "password": os.environ.get("FEDRING_REDIS_PASSWORD") or None,
        "protocol": 2,
        "socket_timeout": _TIMEOUT_SECONDS,
    }
    server: Any = redis.Redis.from_url(url, **settings)
    try:
        server.ping()
    except TypeError as error:
        raise InputError(f"the URL has an option that redis-py does not know: {error}") from None
    try:
        server.execute_command("CLUSTER", "SLOTS")
    except exceptions.ResponseError:
        return server
    server.close()
    return redis.RedisCluster.from_url(url, **settings)


def servers_of(client: Any) -> list[Any]:
    """Return a client for each server that takes writes."""
    if not isinstance(client, redis.RedisCluster):
        return [client]
    return [client.get_redis_connection(node) for node in client.get_primaries()]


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
        raise InputError("Redis has refused FEDRING_REDIS_USER and FEDRING_REDIS_PASSWORD") from None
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
