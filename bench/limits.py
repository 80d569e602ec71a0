"""What this machine's memory, loopback and disk can do at best."""

import os
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import numpy as np

from script_jobs import BUILD

PIECE = 1 << 20


def times_of(work: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return times


def bare_copies(size: int, copies: int, count: int) -> list[float]:
    """Measure that many copies, shared among all cores. They go round more buffers than the cache holds."""
    buffers = [np.ones(size, np.uint8) for _ in range(12)]

    def copy(turn: int) -> None:
        np.copyto(buffers[2 * turn % len(buffers)], buffers[(2 * turn + 1) % len(buffers)])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as cores:
        return times_of(lambda: list(cores.map(copy, range(copies))), count)


def bare_tcp(size: int, count: int) -> list[float]:
    """Measure TCP from one buffer of 1 MiB into another. Both stay in the cache, so this is the best case."""

    def move(call: Callable[[memoryview], int]) -> None:
        buffer, left = memoryview(bytearray(PIECE)), size
        while left:
            left -= call(buffer[:left])

    def transfer() -> None:
        sending = Thread(target=move, args=[sender.send])
        sending.start()
        move(receiver.recv_into)
        sending.join()

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as sender,
        listener.accept()[0] as receiver,
    ):
        return times_of(transfer, count)


def bare_disk(size: int, count: int) -> list[float]:
    """Measure the writing and syncing of a new file."""
    data = os.urandom(size)

    def write() -> None:
        with open(tempfile.mkstemp(dir=folder)[0], "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        return times_of(write, count)
