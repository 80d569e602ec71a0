"""A job of the built-in trainer in which every connection goes through a relay that can fall silent or crawl."""

import ipaddress
import json
import os
import socket
import threading
import time
from contextlib import suppress

import numpy as np
from safetensors.numpy import load_file

from deployment import Process, read_events, trainers_in, wait_for
from hub import FOREVER, free_port

DIRECTIONS = {"up": {"up"}, "down": {"down"}, "both": {"up", "down"}}


class Connection:
    def __init__(self, relay, near, far):
        self.relay, self.sockets, self.swallowed, self.is_open = relay, (near, far), set(), True
        self.carried, self.recorded = {"up": 0, "down": 0}, bytearray()
        for each in self.sockets:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for way in [(near, far, "up"), (far, near, "down")]:
            threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(2048 if self.relay.bytes_per_second else 1 << 16):
                while self.relay.holds_back(self, direction):
                    time.sleep(0.01)
                if direction not in self.swallowed:
                    sink.sendall(data)
                    self.carried[direction] += len(data)
                    self.recorded += data if direction == self.relay.records else b""
                time.sleep(len(data) / self.relay.bytes_per_second if self.relay.bytes_per_second else 0)
        self.is_open = False
        if direction not in self.swallowed:  # The end of a connection is swallowed too.
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
        source.close()


class Relay:
    def __init__(self, target):
        self.connections, self.bytes_per_second, self._target = [], None, target
        self.holds_back = lambda connection, direction: False
        self.records = None  # The direction whose bytes each connection keeps.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def forwarding(self):
        return [each for each in self.connections if each.is_open and not each.swallowed]

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near):
        try:
            self.connections.append(Connection(self, near, socket.create_connection(self._target_of(near))))
        except ConnectionError:
            near.close()

    def _target_of(self, _near):
        return self._target


class FarProxy(Relay):
    """An HTTP proxy that answers so late that a committer opens eight connections for an uplink."""

    def __init__(self):
        super().__init__(None)

    def _target_of(self, near):
        port = int(near.recv(1 << 16).split()[1].rsplit(b":", 1)[1])
        time.sleep(0.025)
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return "127.0.0.1", port


class RelayedJob:
    """`ports` has the relay in front of each process, and `brokers` that between each process and the broker."""

    def __init__(
        self, folder, realms, aggregator=(), uplink=(), middles=(), broker="", elements=50_000, far=False, **settings
    ):
        self.folder, self.out, self.port = folder, folder / "out", free_port()
        self.job = {
            "version": 1,
            "name": "relayed",
            "rounds": FOREVER,
            "failure_timeout_s": 1,
            "roles": {"aggregator": dict(aggregator), "trainer": {"realms": realms}},
            "channels": {
                "ring": {"pair": ["trainer", "trainer"], "backend": "tcp"},
                "uplink": {"pair": ["trainer", "aggregator"], **dict(uplink)},
            },
            "model": {"name": "synthetic", "tensors": 2, "elements": elements, "step_ms": 30},
            **settings,
        }
        if middles:
            self.job["roles"]["region"] = {"kind": "aggregator", "realms": dict.fromkeys(middles, 1)}
            for role in ("trainer", "aggregator"):
                self.job["channels"][f"region-{role}"] = {"pair": [role, "region"]}
        self.flags = {f"shard {k}": ["--shard", k] for k in range(dict(aggregator).get("shards", 1))}
        self.flags |= {f"{realm}/aggregator": ["--realm", realm] for realm in middles}
        self.flags |= {f"{r}/{i}": ["--realm", r, "--index", i] for r, count in realms.items() for i in range(count)}
        self.trainers = [name for name, flags in self.flags.items() if "--index" in flags]
        own_host = str(ipaddress.ip_address("127.128.0.0") + os.getpid())  # No other test takes its ports.
        self._listens = {name: (own_host, 7000 + k) for k, name in enumerate(self.flags)}
        self.ports = {name: Relay(address) for name, address in self._listens.items()}
        self.brokers = {name: Relay(("127.0.0.1", self.port)) for name in self.flags}
        self.proxies = [FarProxy()] if far else []
        self.processes, self._all = {}, []
        folder.mkdir()
        self.set()
        (folder / "broker.conf").write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n{broker}\n"
        )
        self.broker = self._start("mosquitto", "-c", "broker.conf")
        self.broker.says(" running\n")

    def set(self, **settings):
        self.job |= settings
        (self.folder / "job.json").write_text(json.dumps(self.job))

    def _start(self, *command):
        self._all.append(Process(command, self.folder / f"process-{len(self._all)}.log", cwd=self.folder))
        return self._all[-1]

    def start(self, *names):
        for name in names or self.flags:
            if name in self.processes:
                self.processes[name].wait(120)  # It holds the port.
            self.processes[name] = self._start(
                "fedring-trainer" if name in self.trainers else "fedring-aggregator",
                *("job.json", "--out", "out", *self.flags[name]),
                *("--broker", f"mqtt://127.0.0.1:{self.brokers[name].port}"),
                *(f"--proxy=http://127.0.0.1:{each.port}" for each in self.proxies if name in self.trainers),
                *(
                    "--listen",
                    "{}:{}".format(*self._listens[name]),
                    "--advertise",
                    f"127.0.0.1:{self.ports[name].port}",
                ),
            )
        return self

    def command(self, name, *flags):
        return self._start("fedring", name, "job.json", "--broker", f"mqtt://127.0.0.1:{self.port}", *flags)

    def events(self, kind, **having):
        return read_events(self.out, kind, **having)

    def await_round_of_all(self):
        """Wait for a round that begins after this call and has all of the trainers."""
        since = time.time()
        wait_for(
            lambda: any(
                each["time"] - each["seconds"] > since and sorted(trainers_in(each)) == sorted(self.trainers)
                for each in self.events("round")
            ),
            "a round with all trainers",
        )

    def stop_and_check(self):
        """The synthetic trainer K adds K + 1 with a weight of K + 1, so the event log says what the model is."""
        self.command("stop").ends(0)
        self.processes["shard 0"].ends(0)
        rounds = self.events("round")
        assert [each["round"] for each in rounds] == list(range(1, len(rounds) + 1))
        amounts = [np.array([int(each.rsplit("/", 1)[1]) + 1 for each in trainers_in(one)]) for one in rounds]
        expected = sum((each**2).sum() / each.sum() for each in amounts if len(each))
        for tensor in load_file(self.out / "model.safetensors").values():
            np.testing.assert_allclose(tensor, expected, rtol=1e-3)

    def close(self):
        for each in self._all:
            each.kill()
            each.wait()
        for each in [*self.ports.values(), *self.brokers.values(), *self.proxies]:
            each.close()
