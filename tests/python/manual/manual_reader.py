"""Follows a page of the manual as a reader does, with real processes and a real broker on loopback.

Each `sh` block is typed into a terminal. A first line such as `# north, south` names the machines, each of which is a
folder with a terminal of its own. Every other block needs one of these comments on the line before it:

    <!-- test: save as FILE -->       the block becomes that file
    <!-- test: merge into FILE -->    the block is a JSON merge patch, in which null removes a key
    <!-- test: apply to FILE -->      the block is a diff without line numbers, whose hunks `@@` separates
    <!-- test: output -->             the last terminal has printed these lines, with any numbers
    <!-- test: quoted from PATH -->   the block is part of that file of the repository
    <!-- not run: REASON -->          the block is only parsed

These comments stand alone, for what the page's prose tells the reader to do or to wait for:

    <!-- test: hand out FILE... -->              each site gets the hub's files, and its kit if it has been issued
    <!-- test: bring FILE from SITE -->          the hub gets that file
    <!-- test: wait until COMMAND -->            the command is repeated until it succeeds
    <!-- test: await a round of TRAINER... -->   a new round has exactly these trainers
    <!-- test: take the files of PATH -->        the hub gets that folder of the repository
    <!-- test: take the built C++ example -->    examples/cpp, as the main build has compiled it
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from manual_pages import Block, Directive, parse
from safetensors.torch import load_file

from deployment import BUILD, ENVIRONMENT, SOURCE, WITH_PACKAGE, Process, read_events, trainers_in, wait_for
from hub import free_port

SITES = ["north", "south", "west"]
READERS_ENVIRONMENT = {
    **WITH_PACKAGE,
    "PATH": f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class Terminal(Process):
    """A shell in its own process group. A command that fails ends it."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.blocks = 0
        options = {"cwd": folder, "stdin": subprocess.PIPE, "text": True, "start_new_session": True}
        super().__init__(["bash", "-e", "-o", "pipefail"], folder.with_suffix(".log"), READERS_ENVIRONMENT, **options)

    def type(self, commands):
        self.blocks += 1
        self.stdin.write(f"{{\n{commands}\n}} < /dev/null\necho block {self.blocks} is through\n")
        self.stdin.flush()
        mark = f"block {self.blocks} is through"
        wait_for(lambda: self.poll() is not None or mark in self.output(), f"the end of {commands!r}")
        assert mark in self.output(), f"{commands}\n{self.output()[-3000:]}"


def merged(document, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(document or {})
    for key, value in patch.items():
        if value is None:
            del result[key]
        else:
            result[key] = merged(result.get(key), value)
    return result


def edited(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines()
        before = "\n" + "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
        after = "\n" + "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
        assert text.count(before) == 1, f"the file must have these lines once:{before}"
        text = text.replace(before, after)
    return text


class Reader:
    """Does what a page says. The reader's own machine is the hub."""

    def __init__(self, folder):
        self.root, self.folder = folder, folder / "hub"
        self.terminals = {}
        self.last = self.terminal("hub")
        self.ports = {port: str(free_port()) for port in ("8883", "7000", "8750", "3128", "6379")}

    def terminal(self, machine):
        if machine not in self.terminals:
            self.terminals[machine] = Terminal(self.root / machine)
        return self.terminals[machine]

    def close(self):
        for terminal in self.terminals.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(terminal.pid, signal.SIGKILL)
            terminal.wait()

    def on_loopback(self, commands):
        """The page's hosts become this machine, and its ports free ones."""
        commands = commands.replace("--host hub.example.org", "--host localhost --broker mqtts://localhost:8883")
        commands = re.sub(r"\w+\.example\.org|0\.0\.0\.0", "localhost", commands)
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], commands)

    def type(self, commands):
        if "proxy.example.org" in commands:
            self.start_proxy()
        machines = re.match(r"# ([a-z, ]+)\n", commands)
        for machine in machines[1].split(", ") if machines else ["hub"]:
            self.last = self.terminal(machine)
            self.last.type(self.on_loopback(commands))

    def start_proxy(self):
        proxy = self.terminal("proxy")
        proxy.type(f"printf 'Listen 127.0.0.1\\nPort {self.ports['3128']}\\n' > conf; tinyproxy -d -c conf &")
        proxy.says("Starting main loop")

    def use(self, block: Block):
        match block.directive.split():
            case [] if block.language == "sh":
                self.type(block.text)
            case ["test:", "save", "as", name]:
                (self.folder / name).write_text(block.text)
            case ["test:", "merge", "into", name]:
                file = self.folder / name
                file.write_text(json.dumps(merged(json.loads(file.read_text()), json.loads(block.text))))
            case ["test:", "apply", "to", name]:
                file = self.folder / name
                file.write_text(edited(file.read_text(), block.text))
            case ["test:", "output"]:
                for line in block.text.splitlines():
                    pattern = r"[\d.]+".join(map(re.escape, re.split(r"\d[\d.]*", line)))
                    assert re.search(pattern, self.last.output()), f"{line}\n{self.last.output()[-3000:]}"
            case ["test:", "quoted", "from", path]:
                assert block.text in (SOURCE / path).read_text()
            case ["not", "run:", _, *_]:
                parse(block)
            case _:
                pytest.fail(f"this block is neither run nor marked with the reason:\n{block.text}")

    def obey(self, directive: Directive):
        match directive.text.split():
            case ["test:", "hand", "out", *names]:
                self.hand_out(names)
            case ["test:", "bring", name, "from", site]:
                shutil.copy(self.root / site / name, self.folder)
            case ["test:", "wait", "until", *command]:
                self.type(f"until {' '.join(command)}; do sleep 0.05; done")
            case ["test:", "await", "a", "round", "of", *trainers]:
                before = len(self.events("round"))
                wait_for(lambda: trainers in map(trainers_in, self.events("round")[before:]), f"a round of {trainers}")
            case ["test:", "take", "the", "files", "of", path]:
                shutil.copytree(SOURCE / path, self.folder, dirs_exist_ok=True)
            case ["test:", "take", "the", "built", "C++", "example"]:
                shutil.copytree(SOURCE / "examples/cpp", self.folder, dirs_exist_ok=True)
                (self.folder / "build").symlink_to(BUILD / "bin")
            case _:
                pytest.fail(f"unknown directive: {directive.text}")

    def hand_out(self, names):
        def carry(source, target):
            """A running trainer must not see half a file."""
            os.replace(shutil.copy(source, f"{target}.part"), target)

        for site in SITES:
            (self.root / site).mkdir(exist_ok=True)
            for name in names:
                carry(self.folder / name, self.root / site / name)
            if (kit := self.folder / "kits/sites" / site).exists():
                shutil.copytree(kit, self.root / site / "kit", copy_function=carry, dirs_exist_ok=True)

    def out(self, name=None):
        """By default, the folder that the job writes to if it is given no --out."""
        return self.folder / (name or f"out/{json.loads((self.folder / 'job.json').read_text())['name']}")

    def events(self, kind, out=None, **having):
        return read_events(self.out(out), kind, **having)

    def commits(self, out=None):
        return [commit for each in self.events("round", out) for commit in each["commits"]]

    def model(self, out=None):
        return load_file(self.out(out) / "model.safetensors")

    def has_learnt(self, out=None, accuracy=0.9):
        assert self.events("done", out)
        assert self.events("eval", out)[-1]["metrics"]["accuracy"] > accuracy

    def was_undisturbed(self, out=None):
        assert not [each for kind in ("leave", "rejected", "warning") for each in self.events(kind, out)]
