"""`aggregate`, which runs a job's aggregator with a rule that is written in Python.

The aggregator is the usual program, as a child of this process. aggregator/rules/program_rule.hpp has the messages.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from io import BufferedRWPair
from pathlib import Path
from typing import Any

from fedring import _process
from fedring._errors import InputError

Rule = Callable[[str, Any, Any], Any]

_FLAGS = ("out", "listen", "advertise", "from_round", "broker", "broker_ca", "kit", "proxy")


def aggregate(rule: Rule, *, job: str | os.PathLike[str] | None = None, **flags: object) -> None:
    """Be the job's aggregator until the job ends, and combine each round's commits with `rule`.

    `rule(name, changes, samples)` is called once a round for each parameter, and returns that tensor's combined change.
    `changes` is a NumPy array with one commit's change in each row, in the order of the realms. `samples` has each
    commit's number of samples. An exception in `rule` fails the job with its traceback. If the job fails or its input
    is bad, this call raises SystemExit with the aggregator's status.

    job, flags: as for fedring-aggregator, as in `listen="0.0.0.0:7000"`. Each defaults to an environment variable, such
        as FEDRING_JOB or FEDRING_LISTEN. A script that is started by `fedring run` needs none.
    """
    _process.exit_with_2_on_bad_input()
    if unknown := flags.keys() - _FLAGS:
        raise InputError(f"{min(unknown)} is not an option; the options are job, {', '.join(_FLAGS)}")
    if threading.current_thread() is not threading.main_thread():
        raise InputError("aggregate passes signals on to the aggregator, so call it in the main thread")
    given = {name: flags.get(name, os.environ.get(f"FEDRING_{name.upper()}")) for name in _FLAGS}
    command = [_program(), *([os.fspath(job)] if job else [])]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value not in (None, "")]
    own_end, other_end = socket.socketpair()
    with other_end:
        child = subprocess.Popen([*command, f"--rule-socket={other_end.fileno()}"], pass_fds=[other_end.fileno()])
    handlers = {n: signal.signal(n, lambda n, _: child.send_signal(n)) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        with own_end, own_end.makefile("rwb") as stream:
            while _answer(stream, rule):
                pass
    except ConnectionError:
        pass  # The aggregator has ended, and its status says how.
    finally:
        status = child.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if status < 0:
        os.kill(os.getpid(), signal.SIGKILL)  # A supervisor restarts an aggregator that was killed.
    if status > 0:
        sys.exit(status)


def _program() -> str:
    folders = os.pathsep.join([str(Path(__file__).parent / "bin"), *os.get_exec_path()])
    found = os.environ.get("FEDRING_AGGREGATOR") or shutil.which("fedring-aggregator", path=folders)
    if not found:
        raise InputError("fedring-aggregator is not on the PATH")
    return found


def _answer(stream: BufferedRWPair, rule: Rule) -> bool:
    """Answer one request. Return False if the aggregator has ended instead."""
    import numpy as np

    from fedring._numbers import as_array

    if not (line := stream.readline()):
        return False
    request = json.loads(line)
    name, shape, samples = request["name"], tuple(request["shape"]), np.array(request["samples"])
    changes = np.empty((len(samples), math.prod(shape)), np.float64 if request["dtype"] == "F64" else np.float32)
    if stream.readinto(changes.data) < changes.nbytes:
        return False
    try:
        change = as_array(rule(name, changes.reshape(len(samples), *shape), samples), "the rule's result")
        if change.shape != shape:
            raise InputError(f"the rule's result has the shape {change.shape}, and the tensor has {shape}")
        reply = b"null\n" + change.astype(changes.dtype).tobytes()
    except Exception:
        reply = f"{json.dumps(traceback.format_exc())}\n".encode()
    stream.write(reply)
    stream.flush()
    return True
