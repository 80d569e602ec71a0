"""A model that is sent while its round's uploads still arrive, and that the round may then not have."""

import numpy as np
import pytest

import fedring
from deployment import trainers_in, wait_for

pytestmark = pytest.mark.cpu

ELEMENTS = 1_000_000


def test_a_download_runs_beside_the_uploads_and_is_withdrawn_when_a_realm_dies(relayed):
    job = relayed({"eu": 1, "us": 2}, aggregator={"quorum": 1}, elements=ELEMENTS // 2, failure_timeout_s=10)
    uplinks = job.ports["shard 0"]
    uplinks.bytes_per_second = 2e6
    job.start()

    def is_midway(connection):
        up, down = (connection.carried[direction] / (4 * ELEMENTS) % 1 for direction in ("up", "down"))
        return 0.2 < down < 0.7 and 0.2 < up < 0.7

    wait_for(lambda: sum(map(is_midway, uplinks.forwarding())) == 2, "both directions of both uplinks at once")
    for trainer in ("us/0", "us/1"):
        job.processes[trainer].kill()
    uplinks.bytes_per_second = None
    wait_for(lambda: ["eu/0"] in map(trainers_in, job.events("round")), "a round without us")
    job.stop_and_check()


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_site_cannot_read_a_model_that_is_withdrawn(relayed, sync):
    job = relayed({"asia": 1, "eu": 1, "us": 2}, uplink={"sync": sync}, elements=ELEMENTS // 2, failure_timeout_s=30)
    uplinks = job.ports["shard 0"]

    def has_provisional_slices(connection):
        return connection.carried["down"] > 1.02 * 4 * ELEMENTS

    uplinks.bytes_per_second, uplinks.records = 2e6, "down"
    uplinks.holds_back = lambda connection, direction: direction == "up" and has_provisional_slices(connection)
    job.start()
    wait_for(lambda: sum(map(has_provisional_slices, uplinks.forwarding())) == 3, "the provisional model of round 1")
    for trainer in ("us/0", "us/1"):
        job.processes[trainer].kill()
    wait_for(lambda: len(job.events("leave")) == 2, "the end of us")
    uplinks.bytes_per_second, uplinks.holds_back = None, lambda connection, direction: False
    wait_for(lambda: len(job.events("round")) >= 2, "two rounds")
    uplinks.records = None
    assert trainers_in(job.events("round")[0]) == ["asia/0", "eu/0"]

    def was_sent(weight):
        return any(np.full(64, weight, "f4").tobytes() in each.recorded for each in uplinks.connections)

    assert was_sent(1)
    assert not any(map(was_sent, np.float32(7 / 5) + np.spacing(np.float32(7 / 5)) * np.arange(-4, 5)))
    job.stop_and_check()


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregator": {"optimizer": {"name": "fedadam"}}},
        {"aggregator": {"optimizer": {"name": "diloco"}, "shards": 2}, "uplink": {"compression": "int8"}},
    ],
    ids=["fedadam", "diloco with int8 on 2 shards"],
)
@pytest.mark.parametrize("fault", [1e6, np.nan], ids=["an outlier", "NaN"])
def test_a_commit_that_is_left_out_leaves_no_trace_in_the_model_or_the_moments(deploy, settings, fault):
    def starts_of_rounds(is_faulty):
        def script(trainer):
            weights, starts = np.zeros(ELEMENTS, "f4"), []
            for rnd in fedring.join({"w": weights}).rounds():
                starts.append(weights.tobytes())
                weights += np.random.default_rng([rnd.number, *trainer.encode()]).random(ELEMENTS, "f4")
                is_left_out = (trainer, rnd.number) == ("us/0", 2)
                rnd.samples = int(is_faulty or not is_left_out)
                weights[-1] += fault if is_faulty and is_left_out else 0
            return [hash(each) for each in [*starts, weights.tobytes()]]

        job = deploy({"asia": 1, "eu": 2, "us": 1}, rounds=4, **settings)
        starts = job.run(script)
        assert trainers_in(job.events("round")[1]) == ["asia/0", "eu/0", "eu/1"]
        return starts

    assert starts_of_rounds(is_faulty=True) == starts_of_rounds(is_faulty=False)
