"""Runs a job of the built-in trainer with kits. The *hub* is the aggregator and the broker that the sites dial."""

import json
import shutil
import socket

from safetensors.torch import load_file

from deployment import Process, read_events, trainers_in, wait_for

FOREVER = 1_000_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Hub:
    def __init__(self, folder, realms, rounds=FOREVER, ring=(), uplink=(), aggregator=(), **settings):
        self.folder = folder
        self.kits = folder / "kits"
        self.port = free_port()
        self.processes = []
        self.job = {
            "version": 1,
            "name": "clinics",
            "rounds": rounds,
            "roles": {"aggregator": {"quorum": 1, **dict(aggregator)}, "trainer": {"realms": dict(realms)}},
            "channels": {
                "ring": {"pair": ["trainer", "trainer"], "backend": "tcp", **dict(ring)},
                "uplink": {"pair": ["trainer", "aggregator"], **dict(uplink)},
            },
            "model": {"name": "synthetic", "tensors": 2, "elements": 300_000, "step_ms": 50},
            **settings,
        }
        folder.mkdir(exist_ok=True)
        self.write_job()

    def write_job(self):
        (self.folder / "job.json").write_text(json.dumps(self.job))

    def start(self, *command, **environment):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, log, environment, cwd=self.folder))
        return self.processes[-1]

    def run(self, *command, status=0, **environment):
        return self.start(*command, **environment).ends(status)

    def provision(self, *flags, status=0):
        return self.run("fedring", "provision", "job.json", *flags, status=status)

    def start_broker(self, *enter, kit="kits/broker", settings=None):
        """Start `fedring broker`. With `settings`, start Mosquitto directly from that file, as a user might."""
        command = ["mosquitto", "-c", settings] if settings else ["fedring", "broker", "--kit", kit]
        self.broker = self.start(*enter, *command)
        self.broker.says(" running\n")

    def restart_broker(self):
        self.broker.kill()
        self.broker.wait()
        self.start_broker()

    def client_flags(self, kit):
        """Return the flags with which mosquitto_pub or mosquitto_sub connects to the broker with that kit."""
        files = ["--cafile", f"kits/{kit}/ca.pem", "--cert", f"kits/{kit}/cert.pem", "--key", f"kits/{kit}/key.pem"]
        return ["-h", "127.0.0.1", "-p", self.port, *files]

    def open(self, *flags, host="127.0.0.1"):
        """Provisions, and starts the broker and the aggregator."""
        self.provision("--broker", f"mqtts://{host}:{self.port}", *flags)
        self.start_broker()
        self.address = ("127.0.0.1", free_port())
        self.aggregator = self.start_aggregator("--listen", f"{host}:{self.address[1]}")
        self.aggregator.says("committers dial")
        return self

    def start_aggregator(self, *flags, enter=()):
        return self.start(*enter, "fedring-aggregator", "job.json", "--kit", "kits/aggregator", "--out", "out", *flags)

    def trainer(self, realm, *flags, index=0, enter=(), **environment):
        command = ["fedring-trainer", "job.json", "--kit", f"kits/sites/{realm}", "--index", index, *flags]
        return self.start(*enter, *command, **environment)

    def copy_kit(self, name, to):
        return shutil.copytree(self.kits / name, self.folder / to)

    def events(self, kind, **having):
        return read_events(self.folder / "out", kind, **having)

    def await_round_of(self, *trainers):
        """Wait for a round that ends after this call and has exactly these trainers, and return its event."""
        before = len(self.events("round"))
        found = wait_for(
            lambda: [each for each in self.events("round")[before:] if trainers_in(each) == sorted(trainers)],
            f"a round of {trainers}",
        )
        return found[0]

    def check_model(self):
        """Stops the aggregator. Each round must be logged once, and the model must follow from the log."""
        self.aggregator.terminate()
        self.aggregator.ends(0)
        rounds = self.events("round")
        assert [each["round"] for each in rounds] == list(range(1, len(rounds) + 1))
        expected = 0
        for each in rounds:
            amounts = [int(trainer.rsplit("/", 1)[1]) + 1 for trainer in trainers_in(each)]
            expected += sum(amount**2 for amount in amounts) / sum(amounts)
        for tensor in load_file(self.folder / "out/model.safetensors").values():
            assert (tensor - expected).abs().max() < 1e-4 * expected

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()
