"""`fedring export` to real Redis servers and clusters."""

import random
import subprocess
import time

import numpy as np
import pytest

import fedring
from deployment import wait_for
from embedding_scripts import count_up, counter
from recommending import export
from redis_servers import PORT

ONE_OR_THREE = pytest.mark.parametrize("nodes", [1, 3], ids=["server", "cluster"])


def saved_rows(job, *flags, table="embedding"):
    columns = export(job.out, *flags)[table]
    return dict(zip(columns["keys"].tolist(), columns["values"].tolist(), strict=True))


def finished(deploy, keys=range(-50, 50), **options):
    job = deploy({"eu": 1})
    job.run(lambda _: count_up(counter(dim=2, **options), lambda _: [list(keys)]))
    return job


def round_by_round(job, keys_in, **options):
    """Each round waits for a mark with its number."""

    def keys_once_allowed(rnd):
        wait_for(lambda: (job.folder / str(rnd.number)).exists() or not rnd.wanted, "the test")
        return [keys_in(rnd.number)]

    return job.start_all(lambda _: count_up(counter(**options), keys_once_allowed))


def go_through(job, redis, rounds):
    for number in rounds:
        job.mark(str(number))
        wait_for(lambda number=number: redis.round() == number, f"round {number} in Redis")


@ONE_OR_THREE
def test_an_export_replaces_the_jobs_rows_and_touches_nothing_else(deploy, start_redis, nodes):
    redis, job = start_redis(nodes), finished(deploy, [*range(100), 2**63 - 1, -(2**63)])
    others = ["fedring:test2:embedding:1", "fedring:test:other:1", "fedring:test:embedding:007", "unrelated"]
    for key in others:
        redis.client.set(key, "kept")
    redis.client.set("fedring:test:embedding:100", "stale")
    assert "embedding: 102 written, 1 deleted, after round 2" in redis.export(job.out).ends(0)
    assert [redis.client.get(key) for key in others] == [b"kept"] * 4
    redis.client.delete(*others)
    assert (redis.round(), redis.rows("embedding")) == (2, saved_rows(job))
    assert "has round 2 already" in redis.export(job.out).ends(0)

    another_run = finished(deploy, range(90, 110))
    redis.export(another_run.out).ends(0)
    assert redis.rows("embedding") == saved_rows(another_run)


@pytest.mark.parametrize("kept", [1, 3])
def test_following_sends_only_what_has_changed_through_merges_and_evictions(deploy, start_redis, kept):
    redis, job = start_redis(), deploy({"eu": 1}, rounds=40, aggregator={"keep_checkpoints": kept, "shards": 2})
    following = redis.export(job.out, "--follow")
    trainers = round_by_round(
        job, lambda n: list(range(5000) if n == 1 else range(5000 + 50 * n, 5050 + 50 * n)), dim=32, max_rows=6000
    )
    go_through(job, redis, [1])
    whole = redis.bytes_received()
    for number in range(2, 41):
        job.mark(str(number))
    job.finish(trainers)
    assert following.ends(0).count("5000 written") == 1
    sent = [int(line.split()[1]) for line in following.output().splitlines()[1:-1]]
    assert sum(sent) == 39 * 50
    assert redis.bytes_received() - whole < 0.6 * whole
    assert (redis.round(), redis.rows("embedding")) == (40, saved_rows(job))
    assert len(saved_rows(job)) <= 6000


@pytest.mark.parametrize("follows", [True, False])
def test_redis_goes_back_with_the_job(deploy, start_redis, follows):
    def keys_in(number):
        return [0, number + 100 * (job.folder / "again").exists()]

    redis, job = start_redis(), deploy({"eu": 1}, rounds=5, aggregator={"keep_checkpoints": 9})
    exporter, trainers = redis.export(job.out, "--follow"), round_by_round(job, keys_in)
    go_through(job, redis, [1, 2, 3, 4])
    if not follows:
        exporter.kill()
    job.mark("again")
    job.restart_aggregator("--from-round", "2")
    wait_for(lambda: len(job.events("start")) == 2, "the restart")
    job.mark("5")
    job.finish(trainers)
    (exporter if follows else redis.export(job.out)).ends(0)
    assert redis.rows("embedding") == {0: [5], 1: [1], 2: [1], 103: [1], 104: [1], 105: [1]}


@ONE_OR_THREE
def test_a_server_that_comes_back_with_older_rows_is_mended_while_the_job_waits(deploy, start_redis, nodes):
    redis, job = start_redis(nodes), deploy({"eu": 1}, rounds=4)
    redis.export(job.out, "--follow")
    round_by_round(job, lambda number: list(range(40 * number, 40 * number + 60)), max_rows=100)
    go_through(job, redis, [1])
    server = redis.servers[-1]
    server.client.save()
    go_through(job, redis, [2, 3])
    server.kill()
    server.start()
    wait_for(lambda: "still trying" in redis.processes[0].output(), "a complaint")
    wait_for(lambda: redis.processes[0].output().count("after round 3") == 2, "another export")
    assert redis.rows("embedding") == saved_rows(job)


@ONE_OR_THREE
def test_random_kills_leave_redis_equal_to_the_last_checkpoint(deploy, start_redis, nodes, request):
    def keys_in(rnd):
        time.sleep(0.05)
        return [np.random.default_rng(rnd.number).integers(20_000, size=1500)]

    redis = start_redis(nodes)
    job = deploy({"eu": 1}, rounds=10**6, aggregator={"keep_checkpoints": 4})
    trainers = job.start_all(lambda _: count_up(counter(dim=4, max_rows=8000), keys_in))
    exporter, chance = redis.export(job.out, "--follow"), random.Random(nodes)
    job.await_event("round")
    for _ in range(request.config.getoption("kills")):
        server = chance.choice(redis.servers)
        time.sleep(chance.uniform(0, 1))
        if chance.random() < 0.5:
            server.client.save()
        time.sleep(chance.uniform(0, 1))
        assert exporter.poll() is None, exporter.output()
        victim = chance.choice(["exporter", "Redis", "aggregator"])
        if victim == "exporter":
            exporter.kill()
            exporter = redis.export(job.out, "--follow")
        elif victim == "Redis":
            server.kill()
            server.start()
        else:
            job.restart_aggregator()
    last = len(job.events("round"))
    wait_for(lambda: len(job.events("round")) > last + 1, "further rounds")
    job.command("stop").ends(0)
    job.finish(trainers)
    exporter.ends(0)
    assert (redis.round(), redis.rows("embedding")) == (job.events("done")[0]["round"], saved_rows(job))


def test_a_follower_waits_for_a_finished_job_that_resumes(deploy, start_redis):
    redis, job = start_redis(), finished(deploy)
    following = redis.export(job.out, "--follow")
    following.says("after round 2")
    job.job["rounds"] = 3
    job.start_aggregator()
    job.run(lambda _: count_up(counter(dim=2), lambda _: [[0]]))
    assert "the job has ended, and Redis has round 3" in following.ends(0)


def test_rows_that_one_node_has_lost_are_neither_served_nor_imported(deploy, start_redis):
    redis, job = start_redis(3), finished(deploy)
    redis.export(job.out).ends(0)
    reader = fedring.tables.Reader(redis.url, "test")
    next(each for each in redis.servers if not each.client.keys("*:tables")).client.flushall()
    with pytest.raises(fedring.RunError, match="or a part of it"):
        reader.rows("embedding", range(-50, 50))
    assert "has lost rows" in redis.command("import", redis.url, job.folder / "new", "--job", "test").ends(1)
    redis.export(job.out).ends(0)
    assert reader.rows("embedding", range(-50, 51))[:, 0].tolist() == [2] * 100 + [0]


def test_local_tables_leave_only_with_site_and_no_site_overwrites_anothers(deploy, start_redis):
    redis, job = start_redis(), deploy({"eu": 1, "us": 1})
    job.run(lambda trainer: count_up(counter(local=True), lambda _: [[len(job.ids) + job.ids.index(trainer)]]))
    assert "local tables take --site" in redis.export(job.out).ends(2)
    assert not redis.client.keys()
    (job.out / "checkpoint").rename(job.out / "at the hub")
    redis.export(job.out, "--site", "eu").ends(0)
    assert 'has table "embedding" from site eu' in redis.export(job.out, "--site", "us").ends(2)
    assert (redis.round(), redis.rows("embedding")) == (2, {2: [2]})
    importing = redis.command("import", redis.url, job.folder / "new", "--job", "test", "--site", "us")
    assert "only from site eu" in importing.ends(2)
    redis.export(job.out, "--site", "us", "--force").ends(0)
    assert redis.rows("embedding") == {3: [2]}
    redis.export(job.out, "--site", "eu", "--force").ends(0)
    assert redis.rows("embedding") == {2: [2]}


def test_tls_a_user_and_a_database(deploy, start_redis, tmp_path, monkeypatch):
    job, redis = finished(deploy), start_redis(requirepass="root")
    host, certificate, key = redis.servers[0].host, tmp_path / "cert.pem", tmp_path / "key.pem"
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=redis -addext subjectAltName=IP:{host}".split()
    subprocess.run(["openssl", *request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    redis.client.config_set("tls-cert-file", str(certificate), "tls-key-file", str(key), "tls-auth-clients", "no")
    redis.client.config_set("tls-port", PORT + 1)
    redis.client.execute_command("ACL", "SETUSER", "ann", "on", ">s3cret", "~fedring:test:*", "+@all", "-@dangerous")
    user = {"FEDRING_REDIS_USER": "ann", "FEDRING_REDIS_PASSWORD": "s3cret"}

    redis.url = f"rediss://{host}:{PORT + 1}/3"
    assert "certificate verify failed" in redis.export(job.out, **user).ends(1)
    redis.url += f"?ssl_ca_certs={certificate}"
    assert "has refused the login" in redis.export(job.out, **user | {"FEDRING_REDIS_PASSWORD": "s3cre"}).ends(2)
    redis.export(job.out, **user).ends(0)
    assert redis.client.info("keyspace").keys() == {"db3"}
    for name, value in user.items():
        monkeypatch.setenv(name, value)
    assert fedring.tables.Reader(redis.url, "test").rows("embedding", [3, 77]).tolist() == [[2, 2], [0, 0]]

    for url in (f"redis://ann:s3cret@{host}:{PORT}", f"redis://{host}:{PORT}?password=s3cret", "redis://:s3cret/@h"):
        assert "FEDRING_REDIS_PASSWORD" in redis.command("export", job.out, url).ends(2)
        redis.command("export", url, job.out).ends(2)
        redis.command("export", job.folder, url, "--follow").ends(2)
        redis.command("import", job.model_file, url).ends(2)
    assert not any("s3cre" in each.output() for each in redis.processes)


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ({"maxmemory": "2mb"}, 1, "Redis is full"),
        ({"replicaof": "127.0.0.1 1"}, 1, "Redis is read-only"),
        ({"maxmemory": "2mb", "maxmemory_policy": "allkeys-lru"}, 2, "would drop rows"),
    ],
    ids=["full", "replica", "evicting"],
)
@pytest.mark.parametrize("flags", [[], ["--follow"]], ids=["once", "follow"])
def test_a_server_that_cannot_keep_the_rows_is_a_clear_error(deploy, start_redis, settings, status, cause, flags):
    redis = start_redis(**settings)
    assert cause in redis.export(finished(deploy, range(40_000)).out, *flags).ends(status)
    assert redis.round() == 0


def test_what_cannot_go_to_redis_is_refused(deploy, start_redis):
    redis, job = start_redis(), finished(deploy)
    for words, cause in [
        ([redis.url, "--slots"], "--slots needs a file"),
        ([redis.url, "--format", "hf"], "writes a folder"),
        ([redis.url + "/three"], "expected a URL like"),
        ([redis.url + "?colour=red"], "has options only with rediss://"),
        (["http://127.0.0.1:1"], "expected a URL like"),
        ([job.out / "file", "--follow"], "--follow needs a redis://"),
        ([redis.url, "--site", "../eu"], "neither a realm nor"),
    ]:
        assert cause in redis.command("export", job.out, *words).ends(2)
    assert "has no checkpoint" in redis.export(job.folder).ends(2)
    assert not redis.client.keys()
    redis.servers[0].kill()
    assert "Redis is not available" in redis.export(job.out).ends(1)
