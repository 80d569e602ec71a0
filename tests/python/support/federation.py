"""A federation on loopback: a broker, and an agent at each site. The agents keep their files in out/site-REALM."""

import json
import sys
from pathlib import Path

from deployment import ENVIRONMENT, WITH_PACKAGE, read_events, wait_for
from hub import Hub

WITH_PYTHON = {**WITH_PACKAGE, "PATH": f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}"}

# The program waits in the round that its param "hold" names, or with -1 after its loop, until the file "release" is
# there.
SCRIPT = """
import os, sys, time
from pathlib import Path
import numpy as np
import fedring

params = fedring.params()
if "status" in params:
    sys.exit("a patient's name" if params["status"] == 1 else params["status"])
model = {"w": np.zeros(2)}
run = fedring.join(model)
for rnd in run.rounds():
    while rnd.number == params.get("hold") and not Path("release").exists():
        time.sleep(0.01)
    model["w"] += params.get("lr", 1)
    rnd.samples = 1
    rnd.report(world=int(os.environ.get("WORLD_SIZE", 0)))
time.sleep(params.get("linger", 0))
while params.get("hold") == -1 and not Path("release").exists():
    time.sleep(0.01)
"""
NUMBER = {"type": "number"}
PROGRAM = {
    "command": [sys.executable, "train.py"],
    "params": {"lr": NUMBER | {"maximum": 10}, "hold": NUMBER, "status": NUMBER, "linger": NUMBER},
}


def children_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Federation(Hub):
    def __init__(self, folder, realms, job=None, **policy):
        super().__init__(folder, realms, rounds=3, aggregator={"quorum": len(realms)}, federation="hospitals")
        del self.job["model"]
        self.job["roles"]["trainer"]["program"] = "fit"
        self.job = job or self.job
        self.write_job()
        self.policy = {"version": 1, "programs": {"fit": PROGRAM}, **policy}
        self.agents = {}
        (folder / "train.py").write_text(SCRIPT)
        self.provision("--broker", f"mqtts://127.0.0.1:{self.port}")
        self.start_broker()

    def start(self, *command, **environment):
        return super().start(*command, **WITH_PYTHON | environment)

    def start_agent(self, realm, **changes):
        policy = self.folder / f"site-{realm}.json"
        policy.write_text(json.dumps({**self.policy, "out": f"out/site-{realm}", **changes}))
        self.agents[realm] = self.start("fedring", "site", policy, "--kit", f"kits/sites/{realm}")
        self.agents[realm].says("is waiting for work")
        return self.agents[realm]

    def start_agents(self):
        for realm in self.job["roles"]["trainer"]["realms"]:
            self.start_agent(realm)
        return self

    def start_job(self, name, trainer=(), aggregator=(), **changes):
        roles = self.job["roles"]
        roles = {"trainer": roles["trainer"] | dict(trainer), "aggregator": roles["aggregator"] | dict(aggregator)}
        (self.folder / f"{name}.json").write_text(json.dumps(self.job | {"name": name, "roles": roles} | changes))
        return self.start("fedring", "run", f"{name}.json", "--kits", "kits")

    def events_of(self, job, kind, **having):
        return read_events(self.folder / "out" / job, kind, **having)

    def await_round(self, job, number):
        wait_for(lambda: self.events_of(job, "round", round=number), f"round {number} of {job}")

    def audit(self, realm, what, **having):
        lines = (self.folder / f"out/site-{realm}/audit.jsonl").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if (having | {"what": what}).items() <= each.items()]

    def sites(self):
        process = self.start("fedring", "status", "job.json", "--kit", "kits/viewer", "--json")
        process.wait()
        return json.loads(process.output().splitlines()[-1])["sites"]

    def trainers_of(self, realm, job):
        def is_of_job(pid):
            return f"/site-{realm}/{job}/".encode() in Path(f"/proc/{pid}/environ").read_bytes()

        return list(filter(is_of_job, children_of(self.agents[realm])))

    def release(self):
        (self.folder / "release").touch()
