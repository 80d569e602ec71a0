"""A model that reads an export computes what the trained one did."""

import copy
import runpy

import numpy as np
import pytest
import torch
from safetensors.torch import load_model

import fedring
from deployment import SOURCE
from embedding_scripts import STEPS, count_up, counter
from recommending import export
from training import assert_identical


@pytest.mark.parametrize(("placement", "nodes"), [("ring", 0), ("ring", 1), ("ring", 3), ("aggregator", 3)])
def test_the_rating_model_predicts_from_an_export_as_it_did_in_training(deploy, start_redis, placement, nodes):
    make_model = runpy.run_path(SOURCE / "examples/movielens/train.py")["Factorisation"]
    generator = torch.Generator().manual_seed(0)
    asked = torch.randint(400, (2, 1000), generator=generator)  # Half of these ids are never trained.
    batches = [
        (*torch.randint(200, (2, 64), generator=generator), torch.rand(64, generator=generator)) for _ in range(9)
    ]

    def script(_):
        optimizer = torch.optim.SGD((model := make_model(placement)).parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            for users, movies, ratings in rnd.batches(batches):
                optimizer.zero_grad()
                (model(users, movies)[0] - ratings).square().mean().backward()
                optimizer.step()
        return model(*asked)[0].detach()

    job = deploy({"eu": 2}, sync="gradients", rounds=3, seed=7, **(STEPS if placement == "aggregator" else {}))
    trained = job.run(script)["eu/0"]
    redis, sources = start_redis(nodes or 1), []
    for flags in [[], ["--site", "eu"]][: 1 + (placement == "ring")]:
        sources.append(redis.url if nodes else job.out / f"{len(sources)}.safetensors")
        redis.command("export", job.out, sources[-1], *flags).ends(0)

    served = make_model(placement)
    load_model(served, job.model_file)
    fedring.tables.load(served, *sources, job="test")
    assert_identical(served(*asked)[0].detach(), trained)


@pytest.fixture
def counted(deploy):
    job = deploy({"eu": 1})
    job.run(lambda _: count_up(counter(dim=2), lambda _: [[1, 5, 5, -(2**63)]]))
    export(job.out)
    return job.out / "tables.safetensors"


def test_a_reader_takes_keys_of_any_shape_and_integer_type(counted):
    reader = fedring.tables.Reader(counted)
    assert reader.dims == {"embedding": 2}
    assert reader.rows("embedding", [[5, 1], [9, 5]])[..., 0].tolist() == [[4, 2], [0, 4]]
    assert reader.rows("embedding", np.array([2**63], np.uint64)).tolist() == [[2, 2]]
    assert reader.rows("embedding", torch.tensor(5, dtype=torch.int32)).tolist() == [4, 4]
    assert reader.rows("embedding", []).shape == (0, 2)


def test_mistakes_in_serving_are_named(counted, start_redis):
    redis, reader, loaded = start_redis(), fedring.tables.Reader(counted), counter(dim=2)
    fedring.tables.load(loaded, counted)
    for mistake, cause in [
        (lambda: reader.rows("users", [1]), 'no table "users"; it has embedding'),
        (lambda: reader.rows("embedding", [1.5]), "expected integers"),
        (lambda: reader.rows("embedding", ["1"]), "expected integers"),
        (lambda: fedring.tables.load(counter(dim=3), counted), "has rows of 3, and its export has rows of 2"),
        (lambda: fedring.tables.load(torch.nn.Sequential(counter()), counted), 'no export has table "0"'),
        (lambda: fedring.tables.Reader(counted.parent / "events.jsonl"), "expected a file that fedring export"),
        (lambda: fedring.tables.Reader(counted.parent / "none"), "No such file"),
        (lambda: fedring.tables.Reader(redis.url), "`job` goes with"),
        (lambda: fedring.tables.Reader(redis.url, "test"), 'no table of job "test"'),
        (lambda: copy.deepcopy(loaded)(torch.tensor(1)), "has rows only as part of"),
    ]:
        with pytest.raises(fedring.InputError, match=cause):
            mistake()


def test_a_server_that_was_emptied_gives_an_error_and_not_first_values(counted, start_redis):
    redis = start_redis()
    redis.export(counted.parent).ends(0)
    reader = fedring.tables.Reader(redis.url, "test")
    redis.client.flushall()
    with pytest.raises(fedring.RunError, match='has lost table "embedding"'):
        reader.rows("embedding", [5])


def test_a_table_that_was_loaded_does_not_train_from_other_rows(counted, deploy):
    def script(_):
        fedring.tables.load(table := counter(dim=2), counted)
        fedring.join(table)

    assert "use fedring import" in deploy({"eu": 1}).start_all(script)["eu/0"].error()
