"""Real Redis servers and clusters, and the commands that export to them."""

import itertools
import os
import subprocess

import numpy as np
import redis

from deployment import BUILD, Process, wait_for
from federation import WITH_PYTHON

PORT = 16379
_numbers = itertools.count()


class Server:
    """Each has a loopback address of its own, so that nobody takes its port while it is down."""

    def __init__(self, folder, settings):
        self.host = f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}.{1 + next(_numbers) % 250}"
        self.folder = folder
        self.settings = {"bind": self.host, "port": PORT, "dir": folder, "save": "", "protected-mode": "no"} | settings
        if "cluster-enabled" in settings:
            self.settings |= {"cluster-announce-ip": self.host, "bind-source-addr": self.host}
        folder.mkdir()
        self.client = redis.Redis(self.host, PORT, protocol=2, password=settings.get("requirepass"))
        self.start()

    def start(self):
        flags = [word for name, value in self.settings.items() for word in (f"--{name}", value)]
        self.process = Process(["redis-server", *flags], self.folder / "log")
        self.process.says("Ready to accept connections")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Redis:
    def __init__(self, folder, nodes=1, **settings):
        folder.mkdir()
        self.folder, self.processes = folder, []
        settings = {name.replace("_", "-"): value for name, value in settings.items()}
        settings |= {"cluster-enabled": "yes"} if nodes > 1 else {}
        self.servers = [Server(folder / str(node), settings) for node in range(nodes)]
        self.client = self.servers[0].client
        self.url = f"redis://{self.servers[0].host}:{PORT}"
        if nodes > 1:
            addresses = [f"{each.host}:{PORT}" for each in self.servers]
            subprocess.run(
                ["redis-cli", "--cluster", "create", *addresses, "--cluster-yes"], check=True, capture_output=True
            )
            wait_for(
                lambda: all(each.client.cluster("info")["cluster_state"] == "ok" for each in self.servers), "a cluster"
            )
            self.client = redis.RedisCluster.from_url(self.url, protocol=2)

    def command(self, *words, **environment):
        log = self.folder / f"command-{len(self.processes)}.log"
        self.processes.append(Process([BUILD / "bin/fedring", *words], log, WITH_PYTHON | environment))
        return self.processes[-1]

    def export(self, out, *flags, **environment):
        return self.command("export", out, self.url, *flags, **environment)

    def round(self):
        return int(self.client.get("fedring:test:round") or 0)

    def rows(self, table):
        """As any client would read them."""
        rows = {}
        for server in self.servers:
            pipeline = server.client.pipeline(transaction=False)
            keys = server.client.keys(f"fedring:test:{table}:*")
            for key in keys:
                pipeline.get(key)
            for key, row in zip(keys, pipeline.execute(), strict=True):
                rows[int(key.rsplit(b":", 1)[1])] = np.frombuffer(row, "<f4").tolist()
        return rows

    def bytes_received(self):
        return sum(each.client.info("stats")["total_net_input_bytes"] for each in self.servers)

    def close(self):
        for each in self.processes + self.servers:
            each.kill()
        for each in self.processes:
            each.wait()
