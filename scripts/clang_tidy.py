"""Runs clang-tidy on all that a build compiles. Its arguments are the build's folder, and one in which to note passes.

Most of the time goes into headers, so the sources are checked in the batches in which they are compiled. A batch is
joined into one file, since the analyser and some checks skip what is only included. A pass is noted under a hash of
all that could change it: every file that the batch includes, its flags, the checks and the tool's version.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
TOOL = "clang-tidy-22"


class Batch:
    def __init__(self, build: Path, compile_command: dict[str, str]) -> None:
        self.build = build
        _, *self.flags, _, self.object_file, _, compiled = shlex.split(compile_command["command"])
        self.flags = [each for each in self.flags if not each.startswith("--param")]  # Only GCC knows --param.
        self.sources = [Path(compiled)]
        if Path(compiled).parent.name == "Unity":
            self.sources = list(map(Path, re.findall(r'#include "(.*)"', Path(compiled).read_text())))
        is_test = self.sources[0].is_relative_to(SOURCE / "tests")
        self.checks = SOURCE / ("tests/.clang-tidy" if is_test else ".clang-tidy")

    def is_ours(self) -> bool:
        return all(each.is_relative_to(SOURCE) and "site-packages" not in each.parts for each in self.sources)

    def size(self) -> int:
        return sum(each.stat().st_size for each in self.sources)

    def key(self, tool_version: str) -> str:
        listing = subprocess.check_output(["ninja", "-t", "deps", self.object_file], cwd=self.build, text=True)
        included = [self.build / name for name in re.findall(r"^    (.*)", listing, re.MULTILINE)]
        digest = hashlib.sha256(" ".join([tool_version, *self.flags]).replace(str(SOURCE), "").encode())
        for file in [SOURCE / ".clang-tidy", self.checks, *self.sources, *included]:
            if file.parent.name != "Unity":  # A unity file contains the checkout's path.
                digest.update(file.read_bytes())
        return digest.hexdigest()[:40]

    def findings(self) -> str:
        """Return clang-tidy's findings, which are empty if the batch passes."""
        lines = [(file, *each) for file in self.sources for each in enumerate(file.read_text().splitlines(), 1)]
        joined = (self.build / self.object_file).with_suffix(".tidy.cpp")
        joined.write_text("".join(f"{text}\n" for _, _, text in lines))
        command = [TOOL, "--quiet", f"--config-file={self.checks}", str(joined), "--", *self.flags]
        done = subprocess.run(command, cwd=self.build, capture_output=True, text=True)
        if done.returncode == 0:
            return ""

        def in_its_source(place: re.Match[str]) -> str:
            file, number, _ = lines[int(place[1]) - 1]
            return f"{file}:{number}"

        return re.sub(rf"{re.escape(str(joined))}:(\d+)", in_its_source, done.stdout + done.stderr) or "it crashed"


def main(build: Path, passes: Path) -> int:
    version = subprocess.check_output([TOOL, "--version"], text=True).splitlines()[0]
    batches = [Batch(build, each) for each in json.loads((build / "compile_commands.json").read_text())]
    passes.mkdir(parents=True, exist_ok=True)

    def check(batch: Batch) -> bool:
        note = passes / batch.key(version)
        if note.exists():
            return True
        findings = batch.findings()
        print(f"clang-tidy {' '.join(os.path.relpath(each, SOURCE) for each in batch.sources)}\n{findings}", end="")
        if not findings:
            note.touch()
        return not findings

    largest_first = sorted(filter(Batch.is_ours, batches), key=Batch.size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, largest_first))) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
