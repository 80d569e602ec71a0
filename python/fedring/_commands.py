"""The commands of a pip installation. Each becomes the compiled program of its name."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from fedring import _libraries

_PROGRAMS = Path(__file__).parent / "bin"


def _become(name: str, *children: str) -> NoReturn:
    if message := _libraries.advice(*(str(_PROGRAMS / each) for each in (name, *children))):
        print(message, file=sys.stderr)
        sys.exit(1)
    # A job's "python3" is then the one that has fedring, even if its environment was not activated.
    scripts = os.path.dirname(sys.executable)
    folders = os.get_exec_path()
    if sys.prefix != sys.base_prefix and folders[:1] != [scripts]:
        os.environ["PATH"] = os.pathsep.join([scripts, *folders])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited.
    os.execv(_PROGRAMS / name, [name, *sys.argv[1:]])


def fedring() -> NoReturn:
    _become("fedring", "fedring-aggregator", "fedring-trainer")


def aggregator() -> NoReturn:
    _become("fedring-aggregator")


def trainer() -> NoReturn:
    _become("fedring-trainer")


def gpu_check() -> NoReturn:
    if not (_PROGRAMS / "fedring-gpu-check").exists():
        sys.exit("this fedring was built without the CUDA toolkit")
    _become("fedring-gpu-check")
