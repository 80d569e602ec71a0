"""Secure aggregation with real processes, against FedAvg in NumPy."""

import json
import os
import socket
import zlib

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix, roc_auc_score

import fedring
import schema
from deployment import trainers_in, wait_for
from federation import PROGRAM
from fedring.metrics import AUC, ConfusionMatrix
from frames import PROTOCOL
from groups import sharded, start_groups, whole_state
from hub import free_port
from relays import Relay
from training import assert_identical, batches_of, mlp, step

pytestmark = pytest.mark.cpu


def sites(count, trainers=1):
    return {f"s{number:02}": trainers for number in range(count)}


def generator_of(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def delta_of(trainer, number, size):
    return generator_of(trainer, number).uniform(-1, 1, size)


def samples_of(trainer):
    return int(generator_of(trainer).integers(1, 1000))


def adding(size=1000, scale=lambda trainer: 1, before=lambda trainer, rnd: None):
    def script(trainer):
        model = {"w": np.zeros(size)}
        for rnd in fedring.join(model).rounds():
            before(trainer, rnd)
            model["w"] += scale(trainer) * delta_of(trainer, rnd.number, size)
            rnd.samples = samples_of(trainer)
        return model["w"]

    return script


def assert_is_fedavg(job, size=1000, scale=1):
    expected = np.zeros(size)
    for each in job.events("round"):
        if trainers := trainers_in(each):
            deltas = [scale * delta_of(trainer, each["round"], size) for trainer in trainers]
            expected += np.average(deltas, axis=0, weights=list(map(samples_of, trainers)))
    assert np.abs(job.model()["w"].numpy() - expected).max() <= 1e-6 * scale


@pytest.mark.parametrize(("count", "scale"), [(3, 1e-6), (5, 100), (20, 1)])
def test_the_result_is_fedavgs_for_changes_of_any_size(deploy_securely, count, scale):
    job = deploy_securely(sites(count), aggregator={"shards": 1 + count % 3})
    job.run(adding(100_001, lambda _: scale))
    assert [len(each["commits"]) for each in job.events("round")] == [count] * 2
    assert_is_fedavg(job, 100_001, scale)
    schema.check_output(job.out)


@pytest.mark.parametrize(
    ("dtype", "sync", "uplink", "tolerance"),
    [(torch.float32, "gradients", {}, 1e-5), (torch.bfloat16, "weights", {"backend": "mqtt"}, 3e-2)],
)
def test_rings_buffers_frozen_tensors_and_server_optimisers_work_as_in_the_clear(
    deploy, deploy_securely, dtype, sync, uplink, tolerance
):
    def script(trainer):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 3)).to(dtype)
        model[0].bias.requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            for x, y in rnd.batches(batches_of(trainer, [6, 6])):
                step(model, optimizer, (x.to(dtype), y))
        return model[1].num_batches_tracked.item()

    settings = {"sync": sync, "rounds": 3, "aggregator": {"optimizer": {"name": "fedavgm"}}, "uplink": uplink}
    plain, secure = (each({"a": 2, "b": 1, "c": 1}, **settings) for each in (deploy, deploy_securely))
    plain.run(script)
    assert set(secure.run(script).values()) == {6}
    expected = {name: each for name, each in plain.model().items() if each.is_floating_point()}
    torch.testing.assert_close(secure.model(), expected, atol=tolerance, rtol=0)


def test_sharded_sites_make_the_same_model_from_a_masked_sum_as_the_hub(deploy, deploy_securely):
    def script(trainer):
        model = mlp()
        model.register_buffer("seen", torch.ones(20_001))
        optimizer = torch.optim.SGD(sharded(model).parameters(), lr=0.1)
        for rnd in fedring.join(model, optimizer).rounds():
            for batch in rnd.batches(batches_of(trainer, [5, 5])):
                step(model, optimizer, batch)
            model.seen *= 1 + samples_of(trainer) / 1000
        return whole_state(model)

    settings = {"rounds": 3, "aggregator": {"optimizer": {"name": "fedavg", "lr": 0.7}, "shards": 2}}
    plain, secure = (each({"a": 3, "b": 2, "c": 1}, **settings) for each in (deploy, deploy_securely))
    plain.finish(start_groups(plain, script))
    models = secure.finish(start_groups(secure, script))
    assert_identical(secure.model(), *models.values())
    torch.testing.assert_close(secure.model(), plain.model(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("fault", [None, "a connection breaks", "a site dies"])
def test_the_masked_sum_comes_down_while_the_uploads_go_up(deploy_securely, fault):
    size, job, port = 1_000_000, deploy_securely(sites(4), failure_timeout_s=30), free_port()
    uplinks = Relay(("127.0.0.1", port))
    job.restart_aggregator("--listen", f"127.0.0.1:{port}", "--advertise", f"127.0.0.1:{uplinks.port}")

    def has_part_of_the_sum(connection):
        return connection.carried["down"] > 8 * size + 1_000_000  # The first model has 8 bytes for each number.

    def has_sent_half(connection):
        initial_weights = 8 * size if connection.carried["up"] > 7 * size else 0
        return connection.carried["down"] > 8 * size and connection.carried["up"] > initial_weights + 2 * size

    uplinks.holds_back = lambda connection, direction: direction == "up" and has_sent_half(connection)
    trainers = job.start_all(adding(size))
    wait_for(lambda: sum(map(has_part_of_the_sum, uplinks.forwarding())) == 4, "a part of the masked sum")
    if fault == "a connection breaks":
        uplinks.forwarding()[0].sockets[0].shutdown(socket.SHUT_RDWR)
    if fault == "a site dies":
        trainers.pop("s02/0").kill()
        job.await_event("leave")
    uplinks.holds_back = lambda connection, direction: False
    models = job.finish(trainers)
    uplinks.close()
    assert [len(each["commits"]) for each in job.events("round")] == [len(trainers)] * 2
    assert_is_fedavg(job, size)
    assert all(np.array_equal(each, job.model()["w"].numpy()) for each in models.values())


def has_reached(job, trainer, step_name):
    """Whether that committer has come to this step in round 2."""
    if step_name == "unmask":
        released = job.out / "state" / trainer.split("/")[0] / "rounds.released"
        return released.exists() and len(released.read_text().split()) > 3
    audit = job.out / f"audit/{trainer}.jsonl"
    lines = map(json.loads, audit.read_text().split("\n")[:-1] if audit.exists() else [])
    return sum((each["stage"], each["round"]) == ("sending", 2) for each in lines) >= 1 + (step_name == "mask")


@pytest.mark.parametrize("step_name", ["announce", "mask", "unmask"])
@pytest.mark.parametrize(
    ("count", "victim"), [(3, "committer"), (3, "hub"), (3, "site"), (5, "site"), (20, "committer and site")]
)
def test_a_death_at_any_step_leaves_fedavg_over_those_that_counted(deploy_securely, count, victim, step_name):
    size = 2_000_000 // count
    job = deploy_securely(sites(count) | {"s00": 2}, rounds=3)
    trainers = job.start_all(adding(size))
    wait_for(lambda: has_reached(job, "s00/0" if "committer" in victim else "s01/0", step_name), step_name)
    if victim == "hub":
        job.restart_aggregator()
    if "committer" in victim:
        trainers.pop("s00/0").kill()
    if "site" in victim:
        trainers.pop("s01/0").kill()
    if (count, victim) == (3, "site"):
        trainers["s01/0"] = job.start("s01/0", adding(size))
    job.finish(trainers)
    assert_is_fedavg(job, size)
    for each in job.events("round"):
        assert "s00/1" in trainers_in(each)
        assert len(each["commits"]) >= max(count - 1, 3)


def test_below_the_threshold_nothing_is_uploaded_and_the_job_says_why_it_waits(deploy_securely):
    def die(trainer, rnd):
        if (trainer, rnd.number) == ("s02/0", 2):
            os._exit(1)

    job = deploy_securely(sites(3), failure_timeout_s=2)
    trainers = job.start_all(adding(before=die))
    assert "no sum of fewer than 3 sites" in job.await_event("warning", realm="s02")["cause"]
    assert has_reached(job, "s00/0", "announce")
    assert not has_reached(job, "s00/0", "mask")
    job.finish(trainers | {"s02/0": job.start("s02/0", adding())})
    assert [len(each["commits"]) for each in job.events("round")] == [3, 3]


def test_a_wild_site_is_left_out_and_costs_the_others_no_precision(deploy_securely):
    job = deploy_securely(sites(5))
    job.run(adding(scale=lambda trainer: 1e9 if trainer == "s03/0" else 1))
    assert {each["trainer"] for each in job.events("rejected")} == {"s03/0"}
    assert_is_fedavg(job)


@pytest.mark.parametrize(
    ("lost", "objector"), [("state/*/rounds.released", "the aggregator has asked"), ("rounds.released", "refuses")]
)
def test_a_round_that_is_run_again_with_other_deltas_gives_no_second_sum(deploy_securely, lost, objector):
    job = deploy_securely(sites(3), rounds=3)
    job.run(adding())
    for record in job.out.glob(lost):
        record.unlink()
    job.start_aggregator("--from-round", "1")
    job.run(adding(scale=lambda trainer: 2 if trainer == "s00/0" else 1))
    first, second, third = job.events("round")
    assert "another sum for this round" in second["note"]
    assert objector in second["note"]
    assert first["model_hash"] == second["model_hash"] != third["model_hash"]


def test_no_fragment_of_a_round_that_is_run_again_gives_a_second_sum(deploy_securely):
    def streaming(scale):
        def script(trainer):
            model = {"w": np.zeros(1000)}
            for rnd in fedring.join(model).rounds():
                for _ in rnd.batches([np.zeros(1)] * 4):
                    model["w"] += scale * delta_of(trainer, rnd.number, 1000)

        return script

    job = deploy_securely(sites(3), rounds=2, uplink={"streaming": {"steps": 4, "fragments": 2}})
    job.run(streaming(1))
    job.start_aggregator("--from-round", "1")
    job.run(streaming(2))
    first, second = job.events("round")
    assert ["another sum for this round" in each["note"] for each in second["fragments"]] == [True, True]
    assert first["model_hash"] == second["model_hash"]


def test_a_finished_job_goes_on_though_its_last_evaluation_was_a_sum(deploy_securely):
    def evaluate(_):
        return {"samples": 2, "auc": AUC(np.array([0.2, 0.7]), np.array([0, 1]))}

    def script(trainer):
        model = {"w": np.zeros(1000)}
        for rnd in fedring.join(model, evaluate=evaluate).rounds():
            model["w"] += delta_of(trainer, rnd.number, 1000)
            rnd.samples = samples_of(trainer)

    job = deploy_securely(sites(3), rounds=1)
    job.run(script)
    job.job["rounds"] = 2
    job.start_aggregator()
    job.run(script)
    assert [len(each["commits"]) for each in job.events("round")] == [3, 3]
    assert_is_fedavg(job)


def test_sums_and_pooled_metrics_are_masked_and_right(deploy_securely):
    def data_of(trainer):
        labels = generator_of(trainer).random(500) < 0.3
        return generator_of(trainer, 1).normal(labels), labels

    def numbers_of(trainer):
        return generator_of(trainer).normal(size=4) * [1e-12, 1, 1e15, 123456.789]

    def script(trainer):
        scores, labels = data_of(trainer)
        metrics = {"samples": 500, "auc": AUC(scores, labels), "m": ConfusionMatrix(scores > 0.5, labels)}
        run = fedring.join({"w": np.zeros(1)}, evaluate=lambda _: metrics)
        totals = [run.sum(x=numbers_of(trainer), n=-(2**40))]
        for rnd in run.rounds():
            totals.append(run.sum(x=numbers_of(trainer), n=-(2**40)))
            rnd.samples = 1
        return [(each["x"], each["n"]) for each in totals]

    job = deploy_securely(sites(3) | {"s00": 2})
    heard = job.listen()
    for totals in job.run(script).values():
        for x, n in totals:
            np.testing.assert_allclose(x, sum(map(numbers_of, job.ids)), rtol=1e-14)
            assert n == -(2**42)
    heard = heard.read_text(errors="replace")
    assert '"values":[0.0,0.0,0.0,0.0]' in heard
    assert repr(float(numbers_of("s01/0")[3]))[:12] not in heard

    scores, labels = map(np.concatenate, zip(*map(data_of, job.ids), strict=True))
    assert len(job.events("eval")) == 2
    for result in job.events("eval"):
        assert result["metrics"]["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-3)
        assert result["confusion"]["m"] == confusion_matrix(labels, scores > 0.5).tolist()
        assert result["coverage"]["auc"]["realms"] == list(sites(3))
        assert not any(each["metrics"] for each in result["realms"].values())


def test_trainers_that_wait_in_a_sum_for_a_late_one_keep_their_place(deploy_securely):
    def script(trainer):
        run = fedring.join({"w": np.zeros(1)})
        total = run.sum(n=1)["n"]
        for rnd in run.rounds():
            rnd.samples = 1
        return total

    def parts_given_by_heartbeat(number):
        wait_for(lambda: heard.read_text(errors="replace").count(f'"sequence":{number},') == 2, "two heartbeats")
        return heard.read_text(errors="replace").count('"arrays"')

    job = deploy_securely(sites(3), rounds=1)
    heard = job.listen()
    trainers = {each: job.start(each, script) for each in job.ids[:2]}
    assert parts_given_by_heartbeat(4) == parts_given_by_heartbeat(6)
    assert set(job.finish(trainers | {"s02/0": job.start("s02/0", script)}).values()) == {3}


def test_a_metric_of_too_few_sites_is_left_out_with_a_warning(deploy_securely):
    def script(trainer):
        metrics = {"samples": 2} | ({"auc": AUC([0.1, 0.9], [0, 1])} if trainer == "s01/0" else {})
        for rnd in fedring.join({"w": np.zeros(1)}, evaluate=lambda _: metrics).rounds():
            rnd.samples = 1

    job = deploy_securely(sites(3))
    job.run(script)
    assert job.warnings('its metric "auc" is left out') == [("s01/0", 2)]
    assert [each["metrics"] for each in job.events("eval")] == [{}, {}]


def test_sites_refuse_a_hub_that_has_given_one_of_them_other_params(deploy_securely):
    def wait_for_the_lie(trainer, rnd):
        if (trainer, rnd.number) == ("s00/0", 2):
            job.mark("s00 trains")
            job.await_mark("lied")

    job = deploy_securely(sites(3), params={"lr": 1})
    job.start_all(adding(before=wait_for_the_lie))
    job.await_mark("s00 trains")
    run = json.loads((job.out / "checkpoint/manifest.json").read_text())["progress"]["run"]
    lie = {"protocol": PROTOCOL, "type": "run_config", "aggregator": 1, "run": run, "rounds": 2, "command_hash": 0}
    lie |= {"params": '{"lr":0}', "training": "{}"}
    flags = ["-q", "1", "-t", "fedring/test/inbox/s00/0", "-m", json.dumps(lie)]
    # A trainer that has heard the lie asks for the true configuration again.
    asking = job._start(["mosquitto_sub", *job.flags_of_hub(), "-C", "1", "-t", "fedring/test/up/s00/0/.requests"])
    publish = ["mosquitto_pub", *job.flags_of_hub(), *flags]
    wait_for(lambda: job._start(publish).wait() == 0 and asking.poll() == 0, "the trainer to hear it")
    job.mark("lied")
    assert "its signature is not for this job" in job.await_event("round", round=2)["note"]


def test_a_hub_that_turns_it_off_gets_nothing_from_a_site_whose_job_file_has_it(deploy_securely):
    job = deploy_securely(sites(3), privacy={})
    wait_for((job.out / "events.jsonl").exists, "the aggregator")
    (job.folder / "job.json").write_text(json.dumps(job.job | {"privacy": {"secure_aggregation": True}}))
    assert "privacy.secure_aggregation.threshold is 3 here and not set there" in job.start("s00/0", adding()).error()
    assert not (job.out / "audit/s00/0.jsonl").read_text()


def test_a_sites_policy_demands_it(federate):
    demand = {"secure_aggregation": {"threshold": 4}}
    hub = federate(dict.fromkeys("abcd", 1), programs={"fit": PROGRAM}, privacy=demand).start_agents()
    assert "a threshold of at least 4, and the job has none" in hub.start_job("plain").ends(1)
    assert "and the job has 3" in hub.start_job("low", privacy={"secure_aggregation": True}).ends(1)
    assert not hub.audit("a", "started")
    hub.start_job("secure", privacy=demand).ends(0)
