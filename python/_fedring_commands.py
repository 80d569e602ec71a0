"""The commands of a pip installation. Each becomes the compiled program of its name.

This module stands beside the package and imports next to nothing, so that a command starts at once.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    program = os.path.join(os.path.dirname(__file__), "fedring", "bin", name)
    if not os.path.exists(program):
        sys.exit(f"this build of fedring has no {name}")
    # A job's "python3" is then the one that has fedring, even if its environment was not activated.
    scripts = os.path.dirname(sys.executable)
    folders = os.get_exec_path()
    is_virtual = sys.prefix != sys.base_prefix  # Any other Python that is on the PATH, as /usr/bin is, keeps its place.
    if scripts not in (folders[:1] if is_virtual else folders):
        os.environ["PATH"] = os.pathsep.join([scripts, *folders])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(program, [name, *sys.argv[1:]])


def fedring() -> None:
    _become("fedring")


def aggregator() -> None:
    _become("fedring-aggregator")


def trainer() -> None:
    _become("fedring-trainer")


def gpu_check() -> None:
    _become("fedring-gpu-check")
