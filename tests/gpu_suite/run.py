"""Runs the checks that need a GPU. It exits with 1 if a part fails."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

import torch

from parts import PARTS, PROGRAMS, ROOT, Machine

RESULTS_VERSION = 1
SECONDS_FOR_A_PART = 450
SECONDS_TO_REPORT = 15
KEPT_OUTPUT = 200_000


def parse_arguments():
    listing = "\n".join(f"  {name:12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "gpu-suite", description=__doc__, epilog=f"parts:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all, most valuable first")
    parser.add_argument("--out", type=Path, default="gpu-results.json", help="it keeps the results of other parts")
    parser.add_argument("--double", type=Path, metavar="DIR", help="rehearse on the libraries of build/bin/gpu-double")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {name!r}; choose from {', '.join(PARTS)}")
    if not arguments.double and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU")
    try:
        arguments.earlier = json.loads(arguments.out.read_text())["parts"] if arguments.out.exists() else {}
    except (ValueError, KeyError, TypeError):
        parser.error(f"{arguments.out} is not a file of results; name another with --out")
    return arguments


def describe(double):
    count = 0 if double else torch.cuda.device_count()
    return {
        "gpus": [torch.cuda.get_device_name(index) for index in range(count)] or "none; this ran on the double",
        "fedring": subprocess.check_output([PROGRAMS / "fedring", "--version"], text=True).strip(),
        "python": sys.version.split()[0],
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "nccl": None if double else ".".join(map(str, torch.cuda.nccl.version())),
    }


def environment_for(double):
    pytorchs_nccl = Path(torch.__file__).parents[1] / "nvidia/nccl/lib"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FEDRING_")}
    for name, first in [
        ("PATH", PROGRAMS),
        ("PYTHONPATH", ROOT / "build/python"),
        ("LD_LIBRARY_PATH", double.resolve() if double else pytorchs_nccl),
    ]:
        environment[name] = os.pathsep.join(filter(None, [str(first), environment.get(name)]))
    return {**environment, "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def run_within_the_limit(command, environment):
    """Returns the status, or None if the time ran out, and the output. No process of the command is left."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        with subprocess.Popen(command, cwd=ROOT, env=environment, **options) as process:
            try:
                status = process.wait(SECONDS_FOR_A_PART)
            except subprocess.TimeoutExpired:
                status = None
                process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_TO_REPORT)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


def run_part(part, machine, environment):
    began = time.monotonic()
    status, output = run_within_the_limit(part.command(machine), environment)
    passed, figures = part.read(status, output)
    success = "skipped" if figures.get("passed") == 0 else "passed"
    return {
        "result": "timed out" if status is None else success if passed else "failed",
        "seconds": round(time.monotonic() - began),
        "ended": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "figures": figures,
        "output": output[-KEPT_OUTPUT:].splitlines(),
    }


def main():
    arguments = parse_arguments()
    machine = Machine(torch.cuda.device_count(), is_double=bool(arguments.double))
    description, environment = describe(arguments.double), environment_for(arguments.double)
    print(json.dumps(description), flush=True)
    results, names = arguments.earlier, arguments.parts or list(PARTS)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    accepted = {"passed", "skipped"} if machine.is_double else {"passed"}  # Some tests need PyTorch on a real GPU.
    for name in names:
        result = results[name] = {"machine": description, **run_part(PARTS[name], machine, environment)}
        arguments.out.write_text(json.dumps({"version": RESULTS_VERSION, "parts": results}, indent=1))
        if result["result"] not in accepted:
            print(*result["output"][-60:], sep="\n")
        print(f"{name}: {result['result']} in {result['seconds']} s: {json.dumps(result['figures'])}", flush=True)
    return 0 if all(results[name]["result"] in accepted for name in names) else 1


if __name__ == "__main__":
    sys.exit(main())
