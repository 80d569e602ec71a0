"""Draws a job's settings and a kill from a seed, and has the one script that all such jobs train with.

At each step a trainer pulls its weights towards a target of its own. So its delta depends on the model that it was
given, and a stale or misplaced slice shows in the result.
"""

import os
import random
import signal
import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

import fedring
from groups import sharded

ROUNDS = 5
STEPS = 6
LAYERS = 6
CHUNK = 4096
SIZE = LAYERS * 4 * CHUNK  # Large enough for provisional models, and for a stripe on each of two shards.
LR = 0.1
MIDDLE = "eu"
REALMS = ["asia", "eu/de", "eu/fr", "us"]

# A path into the arguments of `Deployment`, the chance that a job sets it, and its values.
CHOICES = [
    ("sync", 0.35, ["gradients"]),
    ("ring.backend", 0.4, ["tcp", "shm", "hierarchical"]),
    ("ring.compression", 0.05, ["bf16"]),
    ("ring.bucket_bytes", 0.1, [65536]),
    ("uplink.sync", 0.15, ["gradients"]),
    ("uplink.backend", 0.15, ["mqtt"]),
    ("uplink.compression", 0.3, ["bf16", "int8", "int4", "topk"]),
    ("uplink.streaming", 0.2, [{"steps": STEPS, "fragments": p, "mix": mix} for p in (1, 2, 3) for mix in (0, 0.5)]),
    ("trainer.process_group", 0.2, [True]),
    ("middles", 0.15, [[MIDDLE]]),
    ("checkpoint_every", 0.3, [1, 2, 3]),
    ("training.fedprox", 0.1, [{"mu": 0.5}]),
    ("privacy.secure_aggregation", 0.15, [True]),
    ("privacy.site_dp", 0.1, [{"clip": clip, "noise": 1e-8} for clip in (1, 10)]),
    (
        "aggregator.optimizer",
        0.35,
        [{"name": "fedavg", "lr": 0.5}]
        + [{"name": name, "lr": 0.7, "momentum": 0.8} for name in ("fedavgm", "diloco")]
        + [{"name": name, "lr": 0.1, "tau": 0.1} for name in ("fedadam", "fedyogi", "fedadagrad")],
    ),
    (
        "aggregator.rule",
        0.2,
        [{"name": "median"}, {"name": "trimmed_mean", "fraction": 0.3}, {"name": "clip"}, {"name": "clip", "norm": 5}],
    ),
    ("aggregator.mode", 0.1, ["async"]),
    ("aggregator.target", 0.15, [3]),
    ("aggregator.select", 0.12, [{"count": 3}]),
    ("aggregator.deadline_s", 0.12, [60]),
    ("aggregator.quorum", 0.2, [1]),
    ("aggregator.shards", 0.3, [2, 3]),
    ("aggregator.staging_bytes", 0.15, [0]),
    ("aggregator.keep_checkpoints", 0.15, [1]),
    ("aggregator.best", 0.12, [{"metric": "size", "goal": "min"}]),
]
# These mean something only where a round is one step.
CHOICES_FOR_STEPS = [
    ("uplink.schedule", 0.5, ["priority", "fifo"]),
    ("uplink.slice_bytes", 0.3, [10_000]),
    ("training.optimizer", 1, [{"name": "sgd", "lr": LR, "momentum": 0.5}, {"name": "adamw", "lr": LR, "eps": 0.1}]),
]


def draw_settings(draws):
    settings = {"ring": {}, "uplink": {}, "trainer": {}, "aggregator": {"quorum": None}}

    def choose(choices):
        for path, chance, values in choices:
            if draws.random() < chance:
                *section, key = path.split(".")
                (settings.setdefault(*section, {}) if section else settings)[key] = draws.choice(values)

    choose(CHOICES)
    if "sync" in settings["uplink"]:
        choose(CHOICES_FOR_STEPS)
    if draws.random() < 0.2:
        settings.pop("sync", None)
        settings["ring"] = None
    realms = {realm: draws.randint(1, 2) for realm in REALMS[: draws.randint(3, 4)]}
    return settings | {"realms": realms | {"eu/de": 2}, "rounds": ROUNDS}


class Weights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ParameterList(torch.zeros(SIZE // LAYERS) for _ in range(LAYERS))

    def forward(self):
        return torch.cat(list(self.layers))


@dataclass
class Combination:
    settings: dict
    has_tls: bool
    victim: str
    """A trainer's id, "broker", "shard K" or "middle"."""
    moment: tuple
    """The victim is killed once a trainer begins this round and step, and before the last round."""
    is_sharded: bool
    """Whether a process group has FSDP2 in place of DDP."""

    @classmethod
    def draw(cls, seed):
        draws = random.Random(seed)
        settings = draw_settings(draws)
        hub = ["broker", *(f"shard {each}" for each in range(settings["aggregator"].get("shards", 1)))]
        hub += ["middle"] * 2 * ("middles" in settings)
        # A streaming trainer is not started again, and the quorum may need its realm.
        may_lose_a_realm = "streaming" not in settings["uplink"]
        trainers = ["eu/de/0", "eu/de/0", "eu/de/1"] + ["asia/0"] * may_lose_a_realm
        has_process_groups = "process_group" in settings["trainer"]
        victims = hub if has_process_groups and not may_lose_a_realm else draws.choice([hub, trainers])
        has_tls = "secure_aggregation" in settings.get("privacy", {}) or draws.random() < 0.2
        step = 0 if "sync" in settings["uplink"] else draws.randrange(STEPS)
        moment = (draws.randint(1, ROUNDS - 1), step)
        return cls(settings, has_tls, draws.choice(victims), moment, is_sharded=draws.random() < 0.5)

    def get(self, path, default=None):
        section, key = path.split(".")
        return (self.settings.get(section) or {}).get(key, default)

    @property
    def is_steps(self):
        return self.get("uplink.sync") == "gradients"

    @property
    def has_process_groups(self):
        return self.get("trainer.process_group", False)

    @property
    def realms_sync_gradients(self):
        return self.settings.get("sync") == "gradients" or self.has_process_groups

    def trainers_of(self, realm):
        return [f"{realm}/{index}" for index in range(self.settings["realms"][realm])]

    @property
    def dead(self):
        """The trainers that die, which a process group does as one."""
        if "/" not in self.victim:
            return []
        return self.trainers_of(realm_of(self.victim)) if self.has_process_groups else [self.victim]

    @property
    def cut_off(self):
        """The trainers whose middle aggregator dies, or leaves because it has lost one of its two realms."""
        has_lost_a_realm = self.has_process_groups and self.victim.startswith(MIDDLE)
        if "middles" not in self.settings or not (self.victim == "middle" or has_lost_a_realm):
            return []
        return [each for realm in REALMS if realm.startswith(MIDDLE) for each in self.trainers_of(realm)]

    @property
    def victim_kills_itself(self):
        """With streaming, the log does not say at which step a trainer died, or from which weights it came back."""
        return self.get("uplink.streaming") is not None and "/" in self.victim

    def target_of(self, trainer, number, step):
        """With compression, a target is ±m at every 64th place of a chunk, which no codec but bf16 rounds."""
        draws = np.random.default_rng(zlib.crc32(repr((trainer, number, step)).encode()))
        if self.get("uplink.compression") is None:
            return draws.uniform(-1, 1, SIZE)
        signs = np.zeros(CHUNK)
        signs[::128], signs[64::128] = 1, -1
        return np.outer(draws.uniform(-1, 1, SIZE // CHUNK), signs).ravel()

    def script_for(self, job):
        def script(trainer):
            model, loss_factor = Weights(), 1
            if self.has_process_groups:
                model = sharded(model) if self.is_sharded else DistributedDataParallel(model)
                # The ranks take a plain mean of their gradients, where a ring weights them by samples.
                loss_factor = batch_of(trainer) / np.mean(list(map(batch_of, self.trainers_of(realm_of(trainer)))))
            optimizer = torch.optim.SGD(model.parameters(), lr=LR)
            loader = STEPS * [torch.zeros(batch_of(trainer))]
            weights = torch.no_grad(model.__call__)

            def evaluate(_):
                return {"samples": 1, "size": weights().norm().item()}

            run = fedring.join(model, optimizer, evaluate=evaluate)
            for rnd in run.rounds():
                if rnd.number == ROUNDS:
                    job.await_mark("killed")
                for step, _ in enumerate(rnd.batches(loader)):
                    if (rnd.number, step) >= self.moment:
                        job.mark("due")
                        if self.victim_kills_itself and trainer == self.victim:
                            os.kill(os.getpid(), signal.SIGKILL)
                    target = torch.from_numpy(self.target_of(trainer, rnd.number, step)).float()
                    optimizer.zero_grad()
                    ((model() - target).square().sum() * loss_factor / 2).backward()
                    optimizer.step()
            return weights().numpy()

        return script


def realm_of(trainer):
    return trainer.rsplit("/", 1)[0]


def batch_of(trainer):
    return 1 + zlib.crc32(trainer.encode()) % 7
