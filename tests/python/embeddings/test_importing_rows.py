"""Tables that start from a file, from a script's rows and from Redis."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import fedring
from deployment import BUILD, Process
from embedding_scripts import STEPS, count_up, counter, recommender, train
from recommending import DIM, KEYS, TABLES, Reference, export, zipf_batches
from training import assert_identical


def import_into(job, source, *flags, status=0):
    return Process([BUILD / "bin/fedring", "import", source, job.out, *flags], job.folder / "import.log").ends(status)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"optimizer": "adam"}, {"aggregator": {"shards": 3}}),
        ({"optimizer": "sgd", "local": ["users"]}, {}),
        ({"optimizer": "adagrad", "max_rows": 16, "keep": "frequent"}, {}),
        ({"optimizer": "adam", "placement": "aggregator", "max_rows": 16}, STEPS),
    ],
    ids=["shards", "local", "frequent", "on the aggregator"],
)
def test_a_job_from_an_export_with_slots_goes_on_like_one_that_never_stopped(deploy, options, settings):
    def run(job, skipped=0):
        def script(trainer):
            model = recommender(**options)
            if skipped:
                model.load_state_dict(first.model())
            return train(model, lambda rnd: zipf_batches(f"{trainer} {rnd.number + skipped}", [6]))

        return job.run(script)["eu/0"]

    whole, first, second = (deploy({"eu": 2}, sync="gradients", rounds=rounds, **settings) for rounds in (6, 3, 3))
    expected = run(whole)
    run(first)
    parts = [[], ["--site", "eu"]][: 1 + ("local" in options)]
    for flags in parts:
        export(first.out, "--slots", *flags)
        import_into(second, first.out / "tables.safetensors", *flags)
    found = run(second, skipped=3)
    assert_identical((found[0]["end"], found[1]), (expected[0]["end"], expected[1]))
    for flags in parts:
        tables = [export(each.out, "--slots", *flags) for each in (whole, second)]
        for columns in (each for both in tables for each in both.values() if "keep" not in options):
            del columns["scores"]  # They count each job's own rounds.
        assert_identical(*tables)


@pytest.mark.parametrize(
    ("options", "settings"),
    [({}, {"aggregator": {"shards": 2}}), ({"local": ["users"]}, {}), ({"placement": "aggregator"}, STEPS)],
    ids=["ring", "local", "aggregator"],
)
def test_rows_from_a_script_train_as_they_would_in_pytorch(deploy, options, settings):
    job = deploy({"eu": 2}, sync="gradients", rounds=3, **settings)
    torch.manual_seed(0)
    first = {name: nn.Embedding(len(KEYS), DIM).weight for name in TABLES}
    for name, weight in first.items():
        site = "eu" if name in options.get("local", ()) else None
        fedring.tables.import_rows(job.out, name, KEYS.tolist(), weight, site=site)
    data = {trainer: zipf_batches(trainer, [5]) for trainer in job.ids}
    result = job.run(lambda trainer: train(recommender("adam", **options), lambda _: data[trainer]))["eu/0"]
    reference = Reference({name: each.detach() for name, each in first.items()}, "adam")
    for _ in range(3):
        reference.epoch(data.values())
    assert_close(result[0]["end"], reference.model.rows())
    assert len(export(job.out)["items"]["keys"]) == len(KEYS)  # Even those that no batch has touched.


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("killed_in", [1, 3])
def test_imported_rows_outlive_a_restart_with_other_shards(deploy, killed_in, local):
    def keys_in(rnd):
        if rnd.number == killed_in:
            job.mark("there")
            job.await_mark("go on")
        return [[rnd.number]]

    job = deploy({"eu": 1}, rounds=4, checkpoint_every=2)
    many = np.arange(1_200_000 if killed_in == 1 else 9)  # More than an import holds in memory at once.
    fedring.tables.import_rows(job.out, "embedding", many, 10.0 * many[:, None], site="eu" if local else None)
    trainers = job.start_all(lambda _: count_up(counter(local=local), keys_in))
    job.await_mark("there")
    job.job["roles"]["aggregator"]["shards"] = 2
    job.restart_aggregator()
    job.mark("go on")
    job.finish(trainers)
    rows = export(job.out, *(["--site", "eu"] if local else []))["embedding"]
    assert np.array_equal(rows["keys"], many)
    assert np.array_equal(rows["values"][:, 0], 10 * many + np.isin(many, [1, 2, 3, 4]))


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_job_starts_from_redis(deploy, start_redis, nodes):
    def counting(keys):
        def script(_):
            model = nn.ModuleDict({"odd*[name]:%d": counter(dim=2)})
            for rnd in fedring.join(model).rounds():
                rnd.samples += 1
                model["odd*[name]:%d"](keys).sum().neg().backward()

        return script

    redis, first, second = start_redis(nodes), deploy({"eu": 1}), deploy({"eu": 1})
    first.run(counting(torch.arange(-3000, 3000)))
    redis.export(first.out).ends(0)
    assert "names the job" in redis.command("import", redis.url, second.out).ends(2)
    assert "6000 rows imported" in redis.command("import", redis.url, second.out, "--job", "test").ends(0)
    second.run(counting(torch.tensor([0, 5000])))
    (rows,) = export(second.out).values()
    assert rows["keys"].tolist() == [*range(-3000, 3000), 5000]
    assert rows["values"][:, 1].tolist() == [2] * 3000 + [4] + [2] * 3000


GOOD = {"a.keys": torch.tensor([1, 2]), "a.values": torch.ones(2, 3)}


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"b.keys": torch.tensor([7, 8, 7]), "b.values": torch.ones(3, 1)}, 'table "b" has the key 7 twice'),
        ({"b.keys": torch.tensor([7]), "b.values": torch.tensor([[torch.nan]])}, "NaN or Inf in the row of key 7"),
        ({"b.keys": torch.tensor([7]), "b.values": torch.ones(2, 1)}, '"b.keys" to be I64 of shape [2]'),
        ({"b.keys": torch.tensor([7]), "b.values": torch.ones(1, 1).half()}, '"b.values" to be F32'),
        ({"b.keys": torch.tensor([7]), "b.values": torch.ones(1, 0)}, 'table "b" has rows of 0 numbers'),
        ({"b.keys": torch.tensor([7])}, 'table "b" has no values'),
        ({"b.values": torch.ones(1, 1)}, '"b.keys" to be I64'),
        ({"a.exp_avg": torch.ones(2, 3)}, '"a.exp_avg_sq" to be F32'),
    ],
)
def test_a_bad_file_is_refused_by_name_and_changes_nothing(tmp_path, tensors, cause):
    save_file(GOOD | tensors, file := tmp_path / "tables.safetensors")
    assert cause in Process([BUILD / "bin/fedring", "import", file, tmp_path / "out"], tmp_path / "log").ends(2)
    assert not [each for each in (tmp_path / "out").rglob("*") if each.is_file()]


@pytest.mark.parametrize(
    ("keys", "values", "cause"),
    [
        ([1, 1], [[1], [2]], "the key 1 twice"),
        ([1], [[np.inf]], "NaN or Inf in the row of key 1"),
        ([1, 2], [[1]], "expected a row for each key"),
        (["cat"], [[1]], "expected integers"),
        ({5: 1, 6: 0}, [[1], [2]], "in the order of the rows"),
    ],
)
def test_bad_rows_in_a_script_leave_the_earlier_import(tmp_path, keys, values, cause):
    fedring.tables.import_rows(tmp_path, "t", [3], [[4]])
    before = {each: each.read_bytes() for each in (tmp_path / "imports").iterdir()}
    with pytest.raises(fedring.InputError, match=cause):
        fedring.tables.import_rows(tmp_path, "t", keys, values)
    assert {each: each.read_bytes() for each in (tmp_path / "imports").iterdir()} == before


@pytest.mark.parametrize(
    ("name", "slots", "make_model", "cause"),
    [
        ("embedding", {}, lambda: counter(dim=2), "has rows of 2 in the model, and of 3 in the import"),
        ("embeding", {}, lambda: counter(dim=3), 'did you mean "embedding"'),
        ("embedding", {}, lambda: counter(dim=3, local=True), "is local, so import it at its site"),
        ("embedding", {}, lambda: nn.Linear(1, 1), "the model has no tables"),
        ("embedding", {"sum": torch.ones(2, 3), "steps": torch.ones(2).int()}, lambda: counter(dim=3), "slots sum"),
    ],
)
def test_an_import_that_does_not_fit_the_model_ends_the_job_before_it_begins(deploy, name, slots, make_model, cause):
    job, columns = deploy({"eu": 1}), {"keys": GOOD["a.keys"], "values": GOOD["a.values"]} | slots
    save_file({f"{name}.{key}": each for key, each in columns.items()}, file := job.folder / "tables.safetensors")
    import_into(job, file)
    job.start_all(lambda _: next(fedring.join(make_model()).rounds()))
    assert job.aggregator.wait() == 2
    assert cause in job.events("failed")[0]["cause"]
    assert not (job.out / "checkpoint/manifest.json").exists()


def test_a_file_of_a_later_release_is_refused(tmp_path):
    save_file(GOOD, file := tmp_path / "tables.safetensors", {"fedring.version": "9"})
    assert "9" in Process([BUILD / "bin/fedring", "import", file, tmp_path / "out"], tmp_path / "log").ends(2)
    with pytest.raises(fedring.InputError, match="later release"):
        fedring.tables.Reader(file)


@pytest.mark.parametrize(
    ("site", "ring", "cause"),
    [
        ("eu", {}, "is not local"),
        ("eu", None, 'a trainer, such as "eu/0"'),
        ("eu/0", {}, 'the site is "eu"'),
        ("ue", {}, "no such realm"),
    ],
)
def test_a_site_refuses_an_import_that_it_would_not_read(deploy, site, ring, cause):
    job = deploy({"eu": 1}, ring=ring)
    fedring.tables.import_rows(job.out, "embedding", [1], [[1]], site=site)
    assert cause in job.start_all(lambda _: fedring.join(counter()))["eu/0"].error()


def test_a_job_that_has_begun_takes_no_import(deploy):
    job = deploy({"eu": 1})
    job.run(lambda _: count_up(counter(local=True), lambda _: [[1]]))
    for site in (None, "eu"):
        with pytest.raises(fedring.InputError, match="a job has begun there"):
            fedring.tables.import_rows(job.out, "embedding", [1], [[1]], site=site)
