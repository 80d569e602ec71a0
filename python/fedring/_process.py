"""Gives a Python trainer the signal handling and the exit statuses of the built-in trainer.

A SIGTERM handler that the script has installed is left in place.
"""

import atexit
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType

from fedring._errors import InputError


@contextmanager
def leaving_on_termination(leave: Callable[[str], None]) -> Iterator[None]:
    """Within the block, call `leave` on SIGTERM and then exit with status 0. Also call `leave` if Python exits."""
    owner = os.getpid()
    looping = threading.current_thread()
    ended = threading.Event()

    def terminate(number: int, _frame: FrameType | None) -> None:
        if os.getpid() != owner:  # A forked worker has inherited this handler.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        leave("stopped by SIGTERM")
        sys.exit(0)

    def at_exit() -> None:
        leave("its program ended")
        if looping is not threading.current_thread():
            ended.wait(1)  # A daemon thread that is still in native code when Python ends would abort the process.

    if _in_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    atexit.register(at_exit)
    try:
        yield
    finally:
        ended.set()
        atexit.unregister(at_exit)
        if _in_main_thread() and signal.getsignal(signal.SIGTERM) is terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@functools.cache
def exit_with_2_on_bad_input() -> None:
    """Make an uncaught InputError exit with status 2, which tells a supervisor that a restart will not help."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(kind, error, traceback)
        if isinstance(error, InputError) and not (hasattr(sys, "ps1") or sys.flags.inspect):
            sys.exit(2)

    sys.excepthook = hook
