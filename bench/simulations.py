"""Runs the simulator on each kind of ring with each setting below.

It stops with status 1 at the first violated invariant. Usage: simulations.py [SEEDS FOR EACH JOB [WORD]]
With a word, it runs only the jobs that have that word in their names.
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
STREAMING: Json = {"channels": {"uplink": {"streaming": {"steps": 6, "fragments": 2, "delay": 2}}}}
RINGS: dict[str, Json] = {
    "no ring": {},
    "a ring of weights": {"channels": {"ring": {"pair": ["trainer", "trainer"]}}},
    "a ring of gradients": {"channels": {"ring": {"pair": ["trainer", "trainer"], "sync": "gradients"}}},
    "process groups": {"roles": {"trainer": {"process_group": True, "command": ["train"]}}},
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
    "secure aggregation with a deadline, noise and moments": {
        "privacy": {"secure_aggregation": {"threshold": 3}, "site_dp": {"clip": 1, "noise": 5}},
        "roles": {
            "aggregator": {"deadline_s": 0.5, "optimizer": {"name": "fedadam"}},
            "trainer": {"realms": {"asia": 1}},
        },
    },
    "site_dp": {"privacy": {"site_dp": {"clip": 1, "noise": 5, "max_epsilon": 2}}},
    "streaming": STREAMING,
    "streaming with shards, compression and a best model": {
        "roles": {"aggregator": {"shards": 2, "best": BEST}, "trainer": {"command": ["train"]}},
        "channels": {"uplink": {**STREAMING["channels"]["uplink"], "compression": "int8"}},
    },
    "streaming with a deadline": {**STREAMING, "roles": {"aggregator": {"deadline_s": 0.8}}, "checkpoint_every": 2},
    "streaming with masks": {**STREAMING, "privacy": {"secure_aggregation": True}},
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


def main(seeds: str = "2200", word: str = "") -> int:
    fedring = BUILD / "bin/fedring"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.json"
        for ring, with_ring in RINGS.items():
            for setting, with_setting in SETTINGS.items():
                # With privacy, a job without a ring gets a ring of weights.
                is_repeat = "privacy" in with_setting and not with_ring
                is_refused = ring == "process groups" and setting.startswith("steps")
                name = f"{ring}, {setting}"
                if word not in name or is_repeat or is_refused:
                    continue
                path.write_text(json.dumps(patched(patched(BASE, with_ring), with_setting)))
                print(f"{name}: ", end="", flush=True)
                if subprocess.run([fedring, "simulate", path, "--seeds", seeds]).returncode != 0:
                    return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
