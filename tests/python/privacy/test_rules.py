"""The robust rules and a rule in Python, against NumPy."""

import json
import sys
import zlib

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedring
from deployment import BUILD, WITH_PACKAGE, Process, read_events

pytestmark = pytest.mark.cpu

SHAPES = {"a": (300, 301), "b": (7,), "level": (5,)}


def deltas_of(trainer):
    generator = np.random.default_rng(zlib.crc32(trainer.encode()))
    scale = generator.uniform(0.2, 2)
    return {name: scale * generator.normal(size=shape) for name, shape in SHAPES.items()}


def script(trainer):
    model = {name: np.zeros(shape, np.float64 if name == "b" else np.float32) for name, shape in SHAPES.items()}
    for rnd in fedring.join(model, buffers="level").rounds():
        for name, delta in deltas_of(trainer).items():
            model[name] += delta
        rnd.samples = 1 + int(trainer[-1])


def expected_by(rule, trainers):
    stacks = {name: np.stack([deltas_of(each)[name] for each in trainers]) for name in SHAPES}
    medians = {name: np.median(each, axis=0) for name, each in stacks.items()}
    if rule["name"] == "median":
        return medians
    if rule["name"] == "trimmed_mean":
        cut = int(rule.get("fraction", 0.2) * len(trainers))
        return {name: np.sort(each, axis=0)[cut:-cut].mean(0) for name, each in stacks.items()}
    norms = np.sqrt((stacks["a"] ** 2).sum((1, 2)) + (stacks["b"] ** 2).sum(1))
    weights = np.minimum(1, rule.get("norm", np.median(norms)) / norms) / len(trainers)
    return medians | {name: np.tensordot(weights, stacks[name], 1) for name in "ab"}


@pytest.mark.parametrize(
    ("rule", "count", "aggregator"),
    [
        ({"name": "median"}, 3, {}),
        ({"name": "median"}, 6, {"shards": 3, "staging_bytes": 0}),
        ({"name": "trimmed_mean"}, 10, {"shards": 2}),
        ({"name": "trimmed_mean", "fraction": 0.3}, 7, {}),
        ({"name": "clip", "norm": 300}, 5, {"shards": 3, "staging_bytes": 0}),
        ({"name": "clip"}, 4, {}),
    ],
)
def test_a_rule_equals_numpys(deploy, rule, count, aggregator):
    job = deploy({"eu": count}, ring=None, aggregator={"rule": rule, **aggregator})
    job.run(script)
    for name, expected in expected_by(rule, job.ids).items():
        np.testing.assert_allclose(job.model()[name], 2 * expected, atol=5e-6)


def test_clipping_measures_compressed_deltas(deploy):
    rule = {"name": "clip", "norm": 100}
    job = deploy({"eu": 3}, rounds=1, ring=None, aggregator={"rule": rule}, uplink={"compression": "bf16"})
    job.run(script)
    np.testing.assert_allclose(job.model()["a"], expected_by(rule, job.ids)["a"], atol=1e-2)


TRAINER = """
import numpy as np
import fedring

model = {"a": np.zeros((700, 701), np.float32), "b": np.zeros(3, np.float32), "c": np.zeros((), np.float64)}
run = fedring.join(model)
for rnd in run.rounds():
    for each in model.values():
        each += (run.index + 1) * np.arange(1, each.size + 1).reshape(each.shape)
    rnd.samples = [1, 5, 2][run.index]
"""
RULE = """
from pathlib import Path
import fedring

calls = []

def of_the_largest_site(name, changes, samples):
    calls.append(name)
    if len(calls) > 3 and Path("broken").exists():
        return 1 / 0
    return changes[samples.argmax()]

fedring.aggregate(of_the_largest_site)
Path("calls").write_text(" ".join(calls))
"""


def test_a_rule_in_python_gets_whole_tensors_and_its_exception_loses_no_checkpoint(tmp_path):
    roles = {"aggregator": {"command": [sys.executable, "rule.py"]}}
    roles["trainer"] = {"realms": {"eu": 3}, "command": [sys.executable, "train.py"]}
    channels = {"uplink": {"pair": ["trainer", "aggregator"]}}
    job = {"version": 1, "name": "own", "rounds": 3, "roles": roles, "channels": channels}
    for name, text in {"job.json": json.dumps(job), "train.py": TRAINER, "rule.py": RULE, "broken": ""}.items():
        (tmp_path / name).write_text(text)

    def run(program, *flags, status=0):
        return Process([BUILD / "bin" / program, *flags], tmp_path / "log", WITH_PACKAGE, cwd=tmp_path).ends(status)

    assert "start that instead" in run("fedring-aggregator", "job.json", status=2)
    output = run("fedring", "run", "job.json", status=1)
    assert "ZeroDivisionError" in output
    assert "of_the_largest_site" in read_events(tmp_path / "out/own", "failed")[0]["cause"]
    (tmp_path / "broken").unlink()
    for flags, rounds in (([], 2), (["--from-round", 2], 1)):
        run("fedring", "run", "job.json", *flags)
        assert (tmp_path / "calls").read_text().split() == ["c", "a", "b"] * rounds
        for each in load_file(tmp_path / "out/own/model.safetensors").values():
            np.testing.assert_array_equal(each.ravel(), 3 * 2 * np.arange(1, each.size + 1))
