"""The arguments that say where a trainer is, and the calls that need nothing else."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from fedring import _core, _process
from fedring._errors import InputError

KEYS = ("job", "realm", "index", "broker", "listen", "out", "kit", "proxy", "advertise", "broker_ca", "insecure")


def place_of(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the options as `_core` takes them. An empty text stands for the environment variable."""
    if unknown := options.keys() - KEYS:
        raise InputError(f"{min(unknown)} is not an option; the options are {', '.join(KEYS)}")
    return {key: "" if (value := options.get(key)) is None or value is False else str(value) for key in KEYS}


def params(**options: Any) -> dict[str, Any]:
    """Return the `params` of the aggregator's job file, to build the model and the optimizer with.

    The first call waits for the aggregator. If the job is over, it raises SystemExit with status 0.

    options: `job`, `realm`, `kit` and the like, as for `join`. A script that is started by `fedring run` or by
        `fedring site` needs none.
    """
    _process.exit_with_2_on_bad_input()
    return dict(json.loads(_core.params(place_of(options))))


def total_rounds(**options: Any) -> int:
    """Return the `rounds` of the aggregator's job file, to size a schedule by. Otherwise it is like `params`."""
    _process.exit_with_2_on_bad_input()
    return _core.total_rounds(place_of(options))
