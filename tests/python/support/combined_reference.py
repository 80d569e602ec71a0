"""Works out the models of a `Combination` in fp64, by the manual's formulas. The log says who and what counted."""

import numpy as np
import torch

from combinations import LAYERS, LR, SIZE, STEPS, batch_of, realm_of


def clipped(delta, norm):
    return delta * min(1, norm / np.linalg.norm(delta))


class ServerOptimizer:
    def __init__(self, name="fedavg", lr=1, momentum=0.9, tau=1e-3):
        self.name, self.lr, self.momentum, self.tau = name, lr, momentum, tau
        self.m, self.v = np.zeros(SIZE), np.zeros(SIZE)

    def move(self, delta, part=slice(None)):
        """Return how far that part of the model moves."""
        m, v, square = self.m[part], self.v[part], delta**2
        if self.name == "fedavg":
            return self.lr * delta
        if self.name in ("fedavgm", "diloco"):
            m = self.m[part] = self.momentum * m + delta
            return self.lr * (m if self.name == "fedavgm" else delta + self.momentum * m)
        m = self.m[part] = 0.9 * m + 0.1 * delta
        v = self.v[part] = {
            "fedadam": 0.99 * v + 0.01 * square,
            "fedyogi": v - 0.01 * square * np.sign(v - square),
            "fedadagrad": v + square,
        }[self.name]
        return self.lr * m / (np.sqrt(v) + self.tau)


class Reference:
    def __init__(self, combination):
        self.case = combination
        self.models = [np.zeros(SIZE)]
        self.optimizer = ServerOptimizer(**combination.get("aggregator.optimizer", {}))

    def models_after(self, rounds):
        """Return the first model, and the model after each of these `round` events."""
        follow = self._stream if self.case.get("uplink.streaming") else self._step if self.case.is_steps else self._sync
        for model in follow(rounds):
            self.models.append(model.copy())
        return self.models

    def _groups(self, trainers):
        """Return the groups of trainers that take their steps together."""
        if not self.case.realms_sync_gradients:
            return [[each] for each in trainers]
        return [[each for each in trainers if realm_of(each) == realm] for realm in set(map(realm_of, trainers))]

    def _gradient(self, weights, trainers, number, step):
        targets = [self.case.target_of(each, number, step) for each in trainers]
        return weights - np.average(targets, axis=0, weights=list(map(batch_of, trainers)))

    def _combine(self, deltas, samples, staleness=None):
        rule, deltas = self.case.get("aggregator.rule", {"name": "mean"}), np.array(deltas)
        if dp := self.case.get("privacy.site_dp"):
            selected = self.case.get("aggregator.select", {}).get("count", len(self.case.settings["realms"]))
            return sum(clipped(each, dp["clip"]) for each in deltas) / self.case.get("aggregator.target", selected)
        if self.case.get("aggregator.mode") == "async":
            return np.mean(deltas / np.sqrt(1 + np.array(staleness))[:, None], axis=0)
        if rule["name"] == "median":
            return np.median(deltas, axis=0)
        if rule["name"] == "trimmed_mean":
            cut = int(rule["fraction"] * len(deltas))
            return np.sort(deltas, axis=0)[cut : len(deltas) - cut].mean(axis=0)
        if rule["name"] == "clip":
            norm = rule.get("norm", np.median(np.linalg.norm(deltas, axis=1)))
            return np.mean([clipped(each, norm) for each in deltas], axis=0)
        return np.average(deltas, axis=0, weights=samples)

    def _delta_of(self, commit, number):
        """A ring that syncs gradients keeps the steps that its dead member had taken, which its samples tell."""
        steps = dict.fromkeys(commit["trainers"], STEPS)
        missing = STEPS * sum(map(batch_of, steps)) - commit["samples"]
        if missing:
            assert self.case.realms_sync_gradients, commit
            assert not self.case.has_process_groups, commit
            steps[self.case.victim] -= missing // batch_of(self.case.victim)
        number -= commit.get("staleness", 0)
        base, mu, total = self.models[number - 1], self.case.get("training.fedprox", {"mu": 0})["mu"], 0
        for group in self._groups(commit["trainers"]):
            weights = base
            for step in range(max(map(steps.get, group))):
                present = [each for each in group if step < steps[each]]
                weights = weights - LR * (self._gradient(weights, present, number, step) + mu * (weights - base))
            total += (weights - base) * sum(steps[each] * batch_of(each) for each in group)
        return total / commit["samples"]

    def _sync(self, rounds):
        for event in rounds:
            commits = [each for each in event["commits"] if each["samples"] and "note" not in event]
            deltas = [self._delta_of(each, event["round"]) for each in commits]
            samples, staleness = ([each.get(key) for each in commits] for key in ("samples", "staleness"))
            yield self.models[-1] + (self.optimizer.move(self._combine(deltas, samples, staleness)) if commits else 0)

    def _step(self, rounds):
        settings = dict(self.case.get("training.optimizer"))
        model = torch.zeros(SIZE, dtype=torch.float64)
        optimizer = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[settings.pop("name")]([model], **settings)
        for event in rounds:
            if commits := [each for each in event["commits"] if each["samples"] and "note" not in event]:
                gradients = [self._gradient(model.numpy(), each["trainers"], event["round"], 0) for each in commits]
                samples = [sum(map(batch_of, each["trainers"])) for each in commits]
                model.grad = torch.from_numpy(self._combine(gradients, samples))
                optimizer.step()
            yield model.numpy()

    def _stream(self, rounds):
        case, streaming = self.case, self.case.get("uplink.streaming")
        fragments, mix = streaming["fragments"], streaming["mix"]
        parts = [np.arange(SIZE) // (SIZE // LAYERS) % fragments == each for each in range(fragments)]
        trainers = [each for realm in case.settings["realms"] for each in case.trainers_of(realm)]
        model, local = np.zeros(SIZE), {each: np.zeros(SIZE) for each in trainers}
        for event in rounds:
            for step in range(STEPS):
                dead = case.victim if case.victim_kills_itself and (event["round"], step) >= case.moment else None
                for group in self._groups(trainers):
                    if present := [each for each in group if each != dead]:
                        gradient = self._gradient(local[present[0]], present, event["round"], step)
                        for each in group:
                            local[each] -= LR * gradient
                for fragment, part in enumerate(parts):
                    due = (fragment + 1) * STEPS // fragments
                    if step + 1 == due - 1:
                        deltas = {each: (weights - model)[part] for each, weights in local.items()}
                        mean = self._combine_shares(event["fragments"][fragment]["shares"], deltas)
                        model[part] += self.optimizer.move(mean, part)
                    for weights in local.values() if step + 1 == due else []:
                        weights[part] = mix * weights[part] + (1 - mix) * model[part]
            yield model

    def _combine_shares(self, shares, deltas):
        has_rings = (
            self.case.settings["ring"] is not None or "privacy" in self.case.settings or self.case.has_process_groups
        )
        commits = {}
        for share in shares:
            committer = realm_of(share["trainer"]) if has_rings else share["trainer"]
            commits.setdefault(committer, {})[share["trainer"]] = share["samples"]
        means = [
            np.average(list(map(deltas.get, each)), axis=0, weights=list(each.values())) for each in commits.values()
        ]
        return self._combine(means, [sum(each.values()) for each in commits.values()])
