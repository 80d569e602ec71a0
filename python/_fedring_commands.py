"""The entry points of a pip installation. Each replaces its process with the compiled program of the same name.

This module is outside the package and imports almost nothing, so that a command starts quickly.
"""

import os
import signal
import sys


def _exec_program(name: str) -> None:
    program = os.path.join(os.path.dirname(__file__), "fedring", "bin", name)
    if not os.path.exists(program):
        sys.exit(f"this build of fedring has no {name}")
    # Put this interpreter on the PATH, so that a job's "python3" has fedring even if the environment is not activated.
    # A virtual environment goes first. Any other folder that is on the PATH already, such as /usr/bin, stays where it
    # is.
    scripts = os.path.dirname(sys.executable)
    folders = os.get_exec_path()
    is_virtual = sys.prefix != sys.base_prefix
    if scripts not in (folders[:1] if is_virtual else folders):
        os.environ["PATH"] = os.pathsep.join([scripts, *folders])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, and the program would inherit that.
    os.execv(program, [name, *sys.argv[1:]])


def fedring() -> None:
    _exec_program("fedring")


def aggregator() -> None:
    _exec_program("fedring-aggregator")


def trainer() -> None:
    _exec_program("fedring-trainer")


def gpu_check() -> None:
    _exec_program("fedring-gpu-check")
