"""Runs the simulator on each kind of ring with each setting below.

It stops with status 1 at the first violated invariant. Usage: simulations.py [SEEDS FOR EACH JOB]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from script_jobs import BUILD

Json = dict[str, Any]

BASE: Json = {
    "version": 1,
    "name": "simulated",
    "rounds": 6,
    "failure_timeout_s": 1,
    "stall_timeout_s": 10,
    "roles": {"aggregator": {}, "trainer": {"realms": {"eu/de": 3, "eu/fr": 1, "us": 2}}},
    "channels": {"uplink": {"pair": ["trainer", "aggregator"]}},
    "model": {"name": "synthetic"},
}
BEST: Json = {"metric": "loss", "goal": "min", "patience": 2}
RINGS: dict[str, Json] = {
    "no ring": {},
    "a ring of weights": {"channels": {"ring": {"pair": ["trainer", "trainer"]}}},
    "a ring of gradients": {"channels": {"ring": {"pair": ["trainer", "trainer"], "sync": "gradients"}}},
}
SETTINGS: dict[str, Json] = {
    "defaults": {},
    "a deadline": {"roles": {"aggregator": {"deadline_s": 0.5}}},
    "a target": {"roles": {"aggregator": {"target": 2}}},
    "a quorum of 1": {"roles": {"aggregator": {"quorum": 1}}},
    "rare checkpoints": {"checkpoint_every": 4},
    "shards": {"roles": {"aggregator": {"shards": 3}}},
    "steps": {"checkpoint_every": 2, "channels": {"uplink": {"sync": "gradients"}}},
    "steps by priority": {"checkpoint_every": 2, "channels": {"uplink": {"sync": "gradients", "schedule": "priority"}}},
    "selection": {"roles": {"aggregator": {"select": {"count": 2}}}},
    "a best model": {"roles": {"aggregator": {"best": BEST}, "trainer": {"command": ["train"]}}},
    "secure aggregation": {"privacy": {"secure_aggregation": True}},
    "secure aggregation of 3 sites in 5": {
        "privacy": {"secure_aggregation": {"threshold": 3}},
        "roles": {"aggregator": {"shards": 2}, "trainer": {"realms": {"asia": 1, "africa": 2}}},
    },
    "site_dp": {"privacy": {"site_dp": {"clip": 1, "noise": 5, "max_epsilon": 2}}},
    "compression": {"channels": {"uplink": {"compression": "int8"}}},
    "the asynchronous mode": {"roles": {"aggregator": {"mode": "async", "target": 2}}},
    "three tiers": {
        "roles": {"region": {"kind": "aggregator", "realms": {"eu": 1, "eu/de": 1}}},
        "channels": {
            "low": {"pair": ["trainer", "region"]},
            "middle": {"pair": ["region", "region"]},
            "high": {"pair": ["region", "aggregator"]},
        },
    },
}


def patched(base: Json, patch: Json) -> Json:
    return base | {key: patched(base.get(key, {}), new) if isinstance(new, dict) else new for key, new in patch.items()}


def main(seeds: str) -> int:
    fedring = BUILD / "bin/fedring"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.json"
        for ring, with_ring in RINGS.items():
            for setting, with_setting in SETTINGS.items():
                path.write_text(json.dumps(patched(patched(BASE, with_ring), with_setting)))
                print(f"{ring}, {setting}: ", end="", flush=True)
                if subprocess.run([fedring, "simulate", path, "--seeds", seeds]).returncode != 0:
                    return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if sys.argv[1:] else "2100"))
