"""Runs a job as real processes around a real broker.

A trainer is a function that runs in a fork of the test's process, so that it need not import PyTorch again.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

import torch
from safetensors.torch import load_file

import gpu

SOURCE = Path(__file__).parents[3]
BUILD = SOURCE / "build"
ENVIRONMENT = {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}:/usr/sbin", "HOME": os.environ.get("HOME", "/")}
WITH_PACKAGE = {"PYTHONPATH": str(BUILD / "python")}


def wait_for(condition, what):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return result


def read_events(out, kind, **having):
    log = out / "events.jsonl"
    events = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else [])
    return [each for each in events if each["event"] == kind and having.items() <= each.items()]


def trainers_in(round_event):
    return [trainer for commit in round_event["commits"] for trainer in commit["trainers"]]


class Process(subprocess.Popen):
    def __init__(self, command, log, environment=(), **options):
        self.log = log
        with log.open("w") as output:
            super().__init__(
                list(map(str, command)),
                env={**ENVIRONMENT, **dict(environment)},
                stdout=output,
                stderr=output,
                **options,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def says(self, text):
        wait_for(lambda: self.poll() is not None or text in self.output(), f"{text!r} in {self.log}")
        assert text in self.output()

    def ends(self, status):
        assert self.wait(120) == status, self.output()
        return self.output()


class Fork:
    """Runs a function in a child process, and brings back what it returns."""

    def __init__(self, file, function, environment=()):
        self.file = file
        self.status = None
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                os.environ.update(environment)
                gpu.enter()
                torch.save(function(), file)
                status = 0
            except BaseException as error:
                traceback.print_exc()
                torch.save(f"{type(error).__name__}: {error}", file)
            finally:
                sys.stderr.flush()
                os._exit(status)

    def poll(self):
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self.status

    def wait(self):
        wait_for(lambda: self.poll() is not None, f"{self.file.name} to end")
        return self.status

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def result(self):
        assert self.wait() == 0
        return torch.load(self.file, map_location="cpu", weights_only=False)

    def error(self):
        assert self.wait() == 1
        return torch.load(self.file)


def job_of(realms, sync="weights", rounds=2, aggregator=(), ring=(), uplink=(), middles=(), trainer=(), **settings):
    """A setting of None stands for its default, and a `ring` of None for no ring."""

    def given(keys):
        return {key: value for key, value in keys.items() if value is not None}

    job = {
        "version": 1,
        "name": "test",
        "rounds": rounds,
        "roles": {
            "aggregator": given({"quorum": 1, **dict(aggregator)}),  # Many tests lose a realm.
            "trainer": {"realms": realms, "command": ["unused"], **dict(trainer)},
        },
        "channels": {"uplink": {"pair": ["trainer", "aggregator"], **dict(uplink)}},
        **given(settings),
    }
    if ring is not None:
        job["channels"]["ring"] = {"pair": ["trainer", "trainer"], "sync": sync, **dict(ring)}
    if middles:
        job["roles"]["region"] = {"kind": "aggregator", "realms": dict.fromkeys(middles, 1)}
        for role in ("trainer", "aggregator"):
            job["channels"][f"region-{role}"] = {"pair": [role, "region"], **dict(uplink)}
    return job


class Deployment:
    def __init__(self, folder, realms, *arguments, **settings):
        """The arguments after the folder are those of `job_of`."""
        self.folder = folder
        self.out = folder / "out"
        self.model_file = self.out / "model.safetensors"
        self.ids = [f"{realm}/{index}" for realm, count in realms.items() for index in range(count)]
        self.job = job_of(realms, *arguments, **settings)
        self.processes = []
        self._middles = dict.fromkeys(settings.get("middles", ()))
        self._shards = {}
        folder.mkdir()
        self.start_hub()

    def start_hub(self, *flags):
        """Start the broker and all aggregators."""
        self.environment = {"FEDRING_JOB": str(self.folder / "job.json"), "FEDRING_BROKER": self._start_broker()}
        self._broker = self.processes[-1]
        self.start_aggregator(*flags)
        for realm in self._middles:
            self._middles[realm] = self.start_middle(realm)

    def start_middle(self, realm, *flags):
        command = [BUILD / "bin/fedring-aggregator", "--out", self.out, "--realm", realm, *flags]
        return self._start(command, self.environment)

    def _restart(self, process):
        process.kill()
        process.wait()
        return self._start(process.args, self.environment)

    def restart_broker(self):
        self._broker = self._restart(self._broker)

    def restart_middle(self, realm):
        self._middles[realm] = self._restart(self._middles[realm])

    def restart_shard(self, shard):
        """Unlike `restart_aggregator`, this leaves the other shards running."""
        self._shards[shard] = self._restart(self._shards[shard])
        self.aggregator = self._shards[0]

    def _start_broker(self):
        settings, log = self.folder / "mosquitto.conf", self.folder / "mosquitto.log"
        for _ in range(5):  # Another process may take a free port first.
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
            with log.open("w") as output:
                broker = self._start(
                    [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", settings], stderr=output
                )
            wait_for(lambda broker=broker: broker.poll() is not None or " running\n" in log.read_text(), "the broker")
            if broker.poll() is None:
                return f"mqtt://127.0.0.1:{port}"
        raise AssertionError(log.read_text())

    def _start(self, command, environment=(), **options):
        self.processes.append(subprocess.Popen(command, env={**os.environ, **dict(environment)}, **options))
        return self.processes[-1]

    def _environment_of(self, trainer):
        realm, index = trainer.rsplit("/", 1)
        return {**self.environment, "FEDRING_REALM": realm, "FEDRING_INDEX": index, "FEDRING_OUT": str(self.out)}

    def start_aggregator(self, *flags):
        (self.folder / "job.json").write_text(json.dumps(self.job))
        self.aggregator = self.start_shard(0, *flags)
        for shard in range(1, self.job["roles"]["aggregator"].get("shards", 1)):
            self.start_shard(shard)

    def restart_aggregator(self, *flags):
        self.aggregator.kill()
        self.aggregator.wait()
        self.start_aggregator(*flags)

    def start_shard(self, shard, *flags):
        command = [BUILD / "bin/fedring-aggregator", "--out", self.out, "--shard", str(shard), *flags]
        self._shards[shard] = self._start(command, self.environment)
        return self._shards[shard]

    def start(self, trainer, function):
        """Start a trainer as a fork that calls `function` with the trainer's id."""
        file = self.folder / f"result-{len(self.processes)}-{trainer.replace('/', '-')}"
        self.processes.append(Fork(file, lambda: function(trainer), self._environment_of(trainer)))
        return self.processes[-1]

    def start_script(self, trainer, text):
        """Start a trainer as a new Python interpreter that runs `text`."""
        environment = {**self._environment_of(trainer), **WITH_PACKAGE}
        return self._start(
            [sys.executable, "-c", text], environment, cwd=self.folder, stderr=subprocess.PIPE, text=True
        )

    def command(self, name, *flags):
        """Start `fedring NAME` for this job."""
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process([BUILD / "bin/fedring", name, *flags], log, self.environment))
        return self.processes[-1]

    def start_all(self, function):
        return {trainer: self.start(trainer, function) for trainer in self.ids}

    def finish(self, trainers):
        wait_for(
            lambda: any(each.poll() for each in trainers.values()) or self.aggregator.poll() is not None, "the job"
        )
        assert not any(each.poll() for each in trainers.values())
        assert self.aggregator.poll() == 0
        return {trainer: process.result() for trainer, process in trainers.items()}

    def run(self, function):
        return self.finish(self.start_all(function))

    def events(self, kind, **having):
        return read_events(self.out, kind, **having)

    def await_event(self, kind, **having):
        return wait_for(lambda: self.events(kind, **having), f"{kind} {having}")[0]

    def mark(self, name):
        """Signal another process of the test, which waits in `await_mark`."""
        (self.folder / name).touch()

    def await_mark(self, name):
        wait_for((self.folder / name).exists, name)

    def model(self):
        return load_file(self.model_file)

    def warnings(self, text):
        return [(each["trainer"], each["round"]) for each in self.events("warning") if text in each["cause"]]

    def close(self):
        """The aggregators go first, so that none of them sees a trainer die and goes on without it."""
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
