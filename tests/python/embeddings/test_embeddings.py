"""Embedding tables against a single process, on the ring, on the aggregator and across realms."""

import copy
import gc
import pickle
import subprocess
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import fedring
from deployment import BUILD
from embedding_scripts import STEPS, count_up, counter, recommender, train
from recommending import (
    DENSE,
    KEYS,
    TABLES,
    Reference,
    average_realms,
    export,
    loss_of,
    zipf_batches,
)
from training import assert_identical

UNEVEN = {"eu/0": [5, 0, 7, 0, 2], "eu/1": [9, 3, 0, 0], "eu/2": [1], "us/0": [4, 4], "us/1": [0, 6, 1]}


def assert_like(result, reference):
    assert_close(result[0]["end"], reference.model.rows())
    assert_close(result[1], reference.model.head.state_dict())


@pytest.mark.parametrize(
    ("size", "ring", "optimizer"),
    [
        (3, {"backend": "tcp", "bucket_bytes": 8}, "adagrad"),
        (3, {"backend": "shm"}, "adam"),
        (2, {}, "sgd"),
        (1, None, "adagrad"),
        (1, {"sync": "weights"}, "sgd"),
    ],
)
def test_rows_on_a_ring_equal_one_process_on_the_pooled_batches(deploy, size, ring, optimizer):
    job = deploy({"eu": size}, sync="gradients", ring=ring, rounds=3, aggregator={"shards": 1 + size % 2})
    data = {trainer: zipf_batches(trainer, UNEVEN[trainer]) for trainer in job.ids}
    results = job.run(lambda trainer: train(recommender(optimizer), lambda _: data[trainer]))
    assert_identical(*results.values())
    reference = Reference(results["eu/0"][0][1], optimizer)
    for _ in range(3):
        reference.epoch(data.values())
    assert_like(results["eu/0"], reference)
    assert not job.events("rejected")

    exported = export(job.out, "--slots")
    for name in TABLES:
        places = sorted((place for table, place in reference.touched if table == name), key=lambda i: KEYS[i])
        assert len(places) < len(KEYS)  # All were looked up, and that has added no row.
        assert_identical(exported[name]["keys"], KEYS[places])
        assert_identical(exported[name]["values"], results["eu/0"][0]["end"][name][places])
        for slot in reference.slots(name, places[0]).keys() - {"step"}:
            assert_close(exported[name][slot], torch.stack([reference.slots(name, place)[slot] for place in places]))


@pytest.mark.parametrize(
    ("realms", "ring", "shards", "optimizer"),
    [({"eu": 3}, None, 1, "adagrad"), ({"eu": 3}, None, 3, "adam"), ({"eu": 3, "us": 1}, {}, 2, "sgd")],
)
def test_rows_on_the_aggregator_equal_one_process_on_the_pooled_batches(deploy, realms, ring, shards, optimizer):
    job = deploy(realms, ring=ring, rounds=6, aggregator={"shards": shards}, **STEPS)
    data = {trainer: zipf_batches(trainer, [*(*UNEVEN[trainer], 0, 3, 0, 2, 0)[:5], 4]) for trainer in job.ids}

    def script(trainer):
        batches = []

        def batches_in(rnd):
            batches[:] = [data[trainer][rnd.number - 1]]
            return batches

        return train(recommender(optimizer, placement="aggregator"), batches_in)

    results = job.run(script)
    assert_identical(*results.values())
    reference = Reference(results["eu/0"][0][1], optimizer)
    reference.epoch(data.values())
    assert_like(results["eu/0"], reference)
    assert not job.events("rejected")


@pytest.mark.parametrize(("optimizer", "local"), [("adam", ()), ("adagrad", ("users",)), ("sgd", TABLES)])
def test_a_row_is_averaged_over_the_realms_that_touched_it_unless_it_is_local(deploy, optimizer, local):
    job = deploy({"eu": 2, "us": 2}, sync="gradients", rounds=3, aggregator={"shards": 2})

    def batches(trainer, number):
        return zipf_batches(f"{trainer} {number}", UNEVEN[trainer])

    results = job.run(lambda trainer: train(recommender(optimizer, local), lambda rnd: batches(trainer, rnd.number)))
    realms = {realm: Reference(results["eu/0"][0][1], optimizer) for realm in ("eu", "us")}
    for number in (1, 2, 3):
        samples = [each.epoch([batches(f"{realm}/{i}", number) for i in (0, 1)]) for realm, each in realms.items()]
        assert realms["eu"].touched & realms["us"].touched
        assert realms["eu"].touched ^ realms["us"].touched
        average_realms(list(realms.values()), samples, local)
    for trainer, result in results.items():
        assert_like(result, realms[trainer[:2]])

    if local != TABLES:
        assert export(job.out).keys() == {*TABLES} - {*local}
    for realm in realms if local else ():
        saved = export(job.out, "--site", realm)
        assert saved.keys() == {*local}
        places = [KEYS.tolist().index(key) for key in saved["users"]["keys"].tolist()]
        assert_identical(saved["users"]["values"], results[f"{realm}/0"][0]["end"]["users"][places])


@pytest.mark.parametrize("placement", ["ring", "aggregator", "local"])
def test_traffic_follows_the_distinct_keys_and_not_the_table(deploy, placement):
    def script(_):
        table = counter(dim=64, **({"local": True} if placement == "local" else {"placement": placement}))
        count_up(table, lambda rnd: [torch.arange(20_000) if rnd.number == 1 else torch.arange(5000) % 100])
        return table(torch.tensor([0, 100, -1]))[:, 0].tolist()

    job = deploy({"eu": 2}, sync="gradients", rounds=4, **(STEPS if placement == "aggregator" else {}))
    assert job.run(script) == {key: [151, 1, 0] for key in job.ids}
    rows = 0 if placement == "local" else 100 * 64 * 4
    for direction in ("bytes_up", "bytes_down"):
        assert rows < job.events("round")[2][direction] < 1.1 * rows + 4000


@pytest.mark.parametrize("where", [{}, {"local": True}, {"placement": "aggregator"}])
@pytest.mark.parametrize(("keep", "kept"), [("recent", {4: 1, 5: 1, 6: 1}), ("frequent", {1: 5, 2: 3, 4: 2})])
def test_past_max_rows_the_most_recent_or_frequent_are_kept(deploy, where, keep, kept):
    steps = [[1, 1, 1, 1, 1], [2, 2, 2], [3], [4] * kept[4], [5], [6]]
    on_aggregator = "placement" in where

    def script(_):
        table = counter(max_rows=3, keep=keep, **where)
        count_up(table, lambda rnd: steps[rnd.number - 1 :][:1] if on_aggregator else steps[rnd.number * 3 - 3 :][:3])
        return {key: count for key, (count,) in enumerate(table(torch.arange(8)).tolist()) if count}

    job = deploy({"eu": 1}, sync="gradients", rounds=6 if on_aggregator else 2, **(STEPS if on_aggregator else {}))
    assert job.run(script)["eu/0"] == kept
    saved = export(job.out, *(["--site", "eu"] if "local" in where else []))["embedding"]
    assert saved["keys"].tolist() == list(kept)


def test_first_rows_are_normal_and_follow_from_the_seed_the_name_and_the_key(deploy):
    def script(_):
        model = nn.ModuleDict({"a": fedring.Embedding(16), "b": fedring.Embedding(16)})
        for rnd in fedring.join(model).rounds():
            rows = {name: table(torch.arange(-2000, 2000)).detach() for name, table in model.items()}
            rnd.samples += 1
            model["a"](torch.tensor([0])).sum().backward()
        return rows

    first, same, other = (
        deploy({"eu": size}, sync="gradients", rounds=1, seed=seed).run(script)["eu/0"]
        for size, seed in [(1, 5), (2, 5), (1, 6)]
    )
    assert_identical(first, same)
    numbers = torch.stack([first["a"], first["b"], other["a"], first["a"].roll(1, 0), first["a"].roll(1, 1)])
    assert_close(numbers.flatten(1).cov() / 0.05**2, torch.eye(5), atol=0.02, rtol=0)
    assert numbers.mean().abs() < 0.001
    assert 0.94 < (numbers.abs() < 0.1).float().mean() < 0.97


def test_accumulation_checkpointing_and_uneven_evaluation_change_nothing(deploy):
    data = {trainer: zipf_batches(trainer, [4, 4]) for trainer in ("eu/0", "eu/1")}

    def script(trainer):
        def evaluate(model):
            batches = zipf_batches("test", [3] * (7 if trainer == "eu/1" else 1))
            return {"samples": len(batches), "loss": sum(loss_of(model, each) for each in batches) / len(batches)}

        model = recommender()
        optimizer = torch.optim.SGD(model.parameters(), lr=DENSE["lr"])
        rows = {}
        for rnd in fedring.join(model, optimizer, evaluate=evaluate).rounds():
            if rnd.number == 1:
                rows[1] = model.rows()
            batches = rnd.batches(data[trainer])
            optimizer.zero_grad()
            with rnd.no_sync():
                (loss_of(model, next(batches)) / 2).backward()
            (checkpoint(loss_of, model, next(batches), use_reentrant=False) / 2).backward()
            optimizer.step()
        return {**rows, "end": model.rows()}, model.head.state_dict()

    job = deploy({"eu": 2}, sync="gradients")
    result = job.run(script)["eu/0"]
    reference = Reference(result[0][1], "adagrad")
    for _ in range(2):
        reference.step([*data["eu/0"], *data["eu/1"]])
    assert_like(result, reference)
    assert [each["samples"] for each in job.events("eval")] == [8, 8]


@pytest.mark.parametrize("placement", ["ring", "aggregator"])
def test_a_row_gradient_with_nan_is_left_out_and_its_trainer_named(deploy, placement):
    def script(trainer):
        table = counter(placement=placement)
        for rnd in fedring.join(table).rounds():
            rnd.samples = 1
            (table(torch.tensor([7])) * (-1 if trainer == "eu/0" else torch.nan)).sum().backward()
        return table(torch.tensor(7)).item()

    job = deploy({"eu": 2}, sync="gradients", **(STEPS if placement == "aggregator" else {}))
    assert job.run(script) == {"eu/0": 2, "eu/1": 2}
    assert [each["trainer"] for each in job.events("rejected")] == ["eu/1"] * 2


def test_a_table_too_large_to_copy_is_looked_up_in_evaluate_and_refused_after_the_loop(deploy):
    def script(_):
        def evaluate(table):
            return {"samples": 1, "sum": table(torch.arange(300)).mean(1).sum()}

        table = counter(dim=65_536)
        count_up(table, lambda _: [torch.arange(270)], evaluate=evaluate)
        with pytest.raises(fedring.InputError, match="fedring export"):
            table(torch.arange(3))

    job = deploy({"eu": 1}, sync="gradients", rounds=1)
    job.run(script)
    assert job.events("eval")[-1]["metrics"] == {"sum": 270}


def test_the_module_follows_its_type_and_stays_out_of_state_dicts_and_copies(deploy):
    def script(_):
        model = nn.Sequential(counter(dim=2), nn.Linear(2, 1)).double()
        model[0].requires_grad_(False)
        for rnd in fedring.join(model, local="0").rounds():
            rnd.samples = 1
            model(torch.tensor([[3]], dtype=torch.int32)).sum().backward()
        assert model[0](torch.tensor([3])).tolist() == [[0, 0]]
        assert model.state_dict().keys() == {"1.weight", "1.bias"}
        model.load_state_dict(job.model())
        assert model.load_state_dict({"0.weight": torch.ones(4, 2)}, strict=False).unexpected_keys == ["0.weight"]
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            with pytest.raises(fedring.InputError, match=r"given to fedring\.join"):
                twin(torch.tensor([3]))
        with pytest.raises(fedring.InputError, match="expected a tensor of integers"):
            model(torch.tensor([3.0]))

    job = deploy({"eu": 1}, sync="gradients")
    job.run(script)
    assert (job.out / "sites/eu").is_dir()


@pytest.mark.parametrize(
    ("options", "settings", "complaint"),
    [
        ({"dim": 0}, {}, "dim is 0; expected a whole number"),
        ({"dim": 70_000}, {}, "expected 1 to 65536"),
        ({"placement": "gpu"}, {}, "expected 'ring' or 'aggregator'"),
        ({"init": "zeros", "std": 1}, {}, "goes with init='normal'"),
        ({"std": float("nan")}, {}, "standard deviation of nan"),
        ({"optimizer": "sgd"}, {}, "expected {'name'"),
        ({"optimizer": {"name": "adagard"}}, {}, 'did you mean "adagrad"'),
        ({"optimizer": {"name": "adam", "weight_decay": 1}}, {}, 'unknown key "weight_decay"'),
        ({"optimizer": {"name": "sgd", "lr": -1}}, {}, "lr at -1; expected a number above 0"),
        ({"keep": "frequent"}, {}, "has no max_rows"),
        ({"placement": "aggregator", "local": True}, STEPS, "cannot be placed on the aggregator"),
        ({"placement": "aggregator"}, {}, 'takes "sync": "gradients" on the uplink'),
        ({}, STEPS, "place it on the aggregator"),
        ({}, {"sync": "weights"}, 'takes "sync": "gradients" on the ring'),
        ({}, {"aggregator": {"mode": "async"}}, "needs synchronous rounds"),
        ({"local": True}, {"checkpoint_every": 101}, "checkpoint_every of at most 100"),
        ({}, {"middles": ["eu"]}, "cannot pass through middle aggregators"),
    ],
)
def test_a_table_that_cannot_work_is_refused(deploy, options, settings, complaint):
    job = deploy({"eu": 2, "us": 1}, **{"sync": "gradients", **settings})
    assert complaint in job.start("eu/0", lambda _: fedring.join(fedring.Embedding(**{"dim": 2, **options}))).error()


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregator": {"optimizer": {"name": "fedadam"}}, "uplink": {"compression": "int8"}},
        {"aggregator": {"select": {"count": 1}}, "training": {"fedprox": {"mu": 0.1}}},
        {"aggregator": {"target": 1, "deadline_s": 30}, "ring": {"compression": "bf16"}},
    ],
)
def test_rows_are_exact_whatever_the_job_does_to_dense_weights(deploy, settings):
    def script(trainer):
        model = nn.ModuleList([counter(), nn.Linear(1, 1)])
        for rnd in fedring.join(model, torch.optim.SGD(model.parameters())).rounds():
            rnd.samples = 1
            (model[1](torch.ones(1)) - model[0](torch.tensor([0, 1 + (trainer >= "us")])).sum()).backward()
        return model[0](torch.arange(3)).flatten().tolist()

    job = deploy({"eu": 2, "us": 2}, sync="gradients", rounds=8, **settings)
    results = job.run(script)
    realms = [commit["realm"] for each in job.events("round") for commit in each["commits"]]
    assert results == {key: [8, realms.count("eu"), realms.count("us")] for key in job.ids}


def test_export_names_what_is_wrong_and_replaces_nothing(deploy):
    def attempt(*arguments):
        run = subprocess.run([BUILD / "bin/fedring", "export", *arguments], capture_output=True, text=True)
        return run.returncode, run.stderr

    job = deploy({"eu": 1}, sync="gradients", rounds=1)
    job.run(lambda _: count_up(counter(), lambda _: [[1]]))
    for arguments, complaint in [
        ((job.out, job.model_file), "it exists already"),
        ((job.folder, job.folder / "t"), "it has no checkpoint"),
        ((job.out, job.folder / "t", "--site", "eu"), "no rows are saved there"),
    ]:
        status, errors = attempt(*arguments)
        assert (status, complaint in errors) == (2, True)


def test_a_table_is_local_by_any_of_its_names(deploy):
    def script(_):
        table = counter()
        model = nn.ModuleDict({"first": table, "personal": nn.Sequential(table, nn.Linear(1, 1))})
        for rnd in fedring.join(model, local="personal").rounds():
            rnd.samples = 1
            table(torch.tensor([5])).sum().backward()

    job = deploy({"eu": 1}, sync="gradients")
    job.run(script)
    assert export(job.out, "--site", "eu")["first"]["keys"].tolist() == [5]
    assert not list((job.out / "checkpoint").glob("rows/*"))


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [("twice", "under no_sync"), ("scaler", "without a GradScaler"), ("break", "stayed with the job")],
)
def test_what_would_give_wrong_rows_is_an_error(deploy, mistake, complaint):
    def script(_):
        model = nn.Sequential(counter(), nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters())
        scaler = torch.amp.GradScaler("cpu", enabled=mistake == "scaler")
        for rnd in fedring.join(model, optimizer).rounds():
            rnd.samples = 1
            for _ in range(2 if mistake == "twice" else 1):
                scaler.scale(model(torch.tensor([5])).sum()).backward()
            scaler.step(optimizer)
            break
        model(torch.tensor([5]))

    assert complaint in deploy({"eu": 1}, sync="gradients").start("eu/0", script).error()


def test_a_model_with_a_table_is_freed(deploy):
    def script(_):
        table = counter()
        count_up(table, lambda _: [[1]], evaluate=lambda _: {"samples": 0})
        gone = weakref.ref(table)
        del table
        gc.collect()
        return gone() is None

    assert deploy({"eu": 1}, sync="gradients").run(script) == {"eu/0": True}
