"""The record that each site keeps of what has left it."""

import json
import struct

import numpy as np
import pytest
import torch
from xxhash import xxh3_64_intdigest

import fedring
from training import batches_of, mlp, step


def lines_of(job, trainer, stage="sent"):
    lines = map(json.loads, (job.out / f"audit/{trainer}.jsonl").read_text().splitlines())
    return [each for each in lines if each["stage"] == stage]


def documented_hash(data):
    blocks = (data[start : start + 4096].ljust(4096, b"\0") for start in range(0, len(data), 4096))
    terms = (xxh3_64_intdigest(struct.pack("<Q", xxh3_64_intdigest(block)), seed=i) for i, block in enumerate(blocks))
    return f"{sum(terms) % 2**64:016x}"


@pytest.mark.parametrize("shards", [1, 3])
def test_the_committer_records_each_upload_with_the_hash_of_its_bytes(deploy, shards):
    values = np.arange(700_000, dtype=np.float32)

    def script(_):
        weights = {"w": values.copy()}
        for rnd in fedring.join(weights, evaluate=lambda _: {"samples": 1, "auc": 0.5}).rounds():
            weights["w"] += rnd.number
            rnd.samples = 5

    job = deploy({"eu": 2}, aggregator={"shards": shards})
    job.run(script)
    sent = [values.tobytes(), np.full_like(values, 1).tobytes(), np.full_like(values, 2).tobytes(), b""]
    lines = lines_of(job, "eu/0")
    assert [(each["bytes"], each["hash"]) for each in lines] == [(len(data), documented_hash(data)) for data in sent]
    assert [(each["what"], each["round"], each["samples"], each["metrics"]) for each in lines] == [
        ("first model", 0, 0, []),
        ("commit", 1, 10, []),
        ("commit", 2, 10, ["auc"]),
        ("evaluation", 3, 0, ["auc"]),
    ]
    assert lines[1]["acknowledged"]
    assert len(lines_of(job, "eu/0", "sending")) == 4
    assert not lines_of(job, "eu/1")


def test_it_names_what_has_left_and_not_what_is_frozen_or_local(deploy):
    def script(trainer):
        model = mlp()
        model[0].bias.requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer, local="3").rounds():
            for batch in rnd.batches(batches_of(trainer, [4])):
                step(model, optimizer, batch)

    job = deploy({"eu/de": 1, "us": 1}, rounds=1, middles=["eu"], uplink={"compression": "bf16"})
    job.run(script)
    for sender in ("eu:de/0", "eu/aggregator"):
        assert [(sorted(each["tensors"]), each["bytes"]) for each in lines_of(job, sender)[:2]] == [
            (["0.bias", "0.weight"], 4 * (8 + 32)),
            (["0.weight"], 2 * 32),
        ]


@pytest.mark.parametrize("placement", ["aggregator", "ring"])
def test_the_keys_and_rows_of_a_table_are_recorded_unless_it_is_local(deploy, placement):
    def script(_):
        tables = torch.nn.ModuleDict({"shared": fedring.Embedding(4, placement)})
        if placement == "ring":
            tables["own"] = fedring.Embedding(100, local=True)
        for rnd in fedring.join(tables).rounds():
            for keys in rnd.batches([torch.arange(100)]):
                sum(table(keys).sum() for table in tables.values()).backward()

    steps = {"uplink": {"sync": "gradients"}, "training": {"optimizer": {"name": "sgd", "lr": 0.1}}}
    job = deploy({"eu": 1}, rounds=1, **({"sync": "gradients"} if placement == "ring" else steps))
    job.run(script)
    left = {each["what"]: each for each in lines_of(job, "eu/0") if each["round"] == 1}
    assert left.keys() == ({"commit"} if placement == "ring" else {"keys", "commit"})
    assert all(each["tensors"] == ["shared"] for each in left.values())
    assert 100 * (8 + 16) <= left["commit"]["bytes"] < 100 * 400  # The local rows alone would reach the upper bound.


def test_nothing_leaves_that_cannot_be_recorded(deploy):
    def script(_):
        for rnd in fedring.join({"w": np.zeros(3)}).rounds():
            rnd.samples = 1

    job = deploy({"eu": 1})
    (job.out / "audit/eu/1.jsonl").mkdir(parents=True)
    assert "cannot open the audit log" in job.start("eu/1", script).error()
    (job.out / "audit/eu/0.jsonl").symlink_to("/dev/full")
    assert "cannot write the audit log" in job.start("eu/0", script).error()
    assert not job.events("start")
