"""A `Deployment` with kits and TLS, whose job has secure aggregation unless its settings say otherwise."""

import json
import subprocess

from deployment import BUILD, Deployment, Process, wait_for
from hub import free_port


class SecureDeployment(Deployment):
    def __init__(self, folder, realms, aggregator=(), **settings):
        self.kits = folder / "kits"
        settings.setdefault("privacy", {"secure_aggregation": True})
        super().__init__(folder, realms, aggregator={"quorum": None, **dict(aggregator)}, **settings)

    def _start_broker(self):
        url, fedring = f"mqtts://127.0.0.1:{free_port()}", BUILD / "bin/fedring"
        (self.folder / "job.json").write_text(json.dumps(self.job))
        provision = [fedring, "provision", "job.json", "--broker", url]
        subprocess.run(provision, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        self.processes.append(Process([fedring, "broker", "--kit", self.kits / "broker"], self.folder / "broker.log"))
        self.processes[-1].says(" running\n")
        return url

    def _environment_of(self, trainer):
        kit = self.kits / "sites" / trainer.rsplit("/", 1)[0].replace("/", ":")
        return super()._environment_of(trainer) | {"FEDRING_KIT": str(kit)}

    def flags_of_hub(self):
        """Return the flags with which mosquitto_pub or mosquitto_sub connects with the aggregator's kit."""
        kit, port = self.kits / "aggregator", self.environment["FEDRING_BROKER"].rsplit(":")[-1]
        files = ["--cafile", kit / "ca.pem", "--cert", kit / "cert.pem", "--key", kit / "key.pem"]
        return ["-h", "127.0.0.1", "-p", port, *files]

    def listen(self):
        """Return a file that gets every message which the hub may read from the broker."""
        heard = self.folder / "heard"
        with heard.open("w") as output:
            self._start(["mosquitto_sub", *self.flags_of_hub(), "-t", "#"], stdout=output)
        wait_for(lambda: heard.stat().st_size, "the first message")
        return heard

    def start_shard(self, shard, *flags):
        return super().start_shard(shard, "--kit", self.kits / "aggregator", *flags)

    def start_middle(self, realm, *flags):
        return super().start_middle(realm, "--kit", self.kits / "aggregators" / realm, *flags)
