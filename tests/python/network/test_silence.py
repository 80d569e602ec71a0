"""Connections that stop forwarding and stay open, links that crawl, and processes that do not run."""

import random
import signal
import time

import pytest

from deployment import wait_for
from relays import DIRECTIONS

pytestmark = pytest.mark.cpu

TWO_REALMS = {"eu": 2, "us": 1}
TUNNELS = {"uplink": {"backend": "mqtt"}}
# For each kind of connection: the job's settings, the set of relays, the process whose relay falls silent, and the
# connection's index in that relay.
KINDS = {
    "uplink": ({}, "ports", "shard 0", 0),
    "ring": ({}, "ports", "eu/1", 0),
    "between shards": ({"aggregator": {"shards": 2}}, "ports", "shard 0", 0),
    "to a middle aggregator": ({"middles": ["eu"]}, "ports", "eu/aggregator", 0),
    "a trainer's broker": ({}, "brokers", "us/0", 0),
    "the aggregator's broker": ({}, "brokers", "shard 0", 0),
    "a tunnel's broker": (TUNNELS, "brokers", "us/0", -1),
}


@pytest.mark.parametrize(
    ("kind", "direction"), [(kind, each) for kind in KINDS for each in DIRECTIONS if (kind, each) != ("ring", "down")]
)
def test_a_silent_connection_is_dialled_again(relayed, kind, direction):
    settings, relays, name, which = KINDS[kind]
    job = relayed(TWO_REALMS, **settings).start()
    job.await_round_of_all()
    relay = getattr(job, relays)[name]
    dialled = len(relay.connections)
    relay.forwarding()[which].swallowed = DIRECTIONS[direction]
    wait_for(lambda: len(relay.connections) > dialled, "another call")
    job.await_round_of_all()
    job.stop_and_check()


@pytest.mark.parametrize(
    "settings",
    [{"aggregator": {"shards": 2}}, {"middles": ["eu"], "checkpoint_every": 3}, TUNNELS, {"far": True}],
    ids=["shards", "tiers", "tunnels", "parallel streams"],
)
def test_random_connections_fall_silent_and_the_model_is_what_the_log_says(relayed, settings, pytestconfig):
    job, chance = relayed({"eu": 2, "us": 2, "asia": 1}, **settings).start(), random.Random(0)
    relays = [*job.ports.values(), *job.brokers.values()]
    for _ in range(pytestconfig.getoption("silences")):
        living = wait_for(lambda: [each for relay in relays for each in relay.forwarding()], "a connection")
        chance.choice(living).swallowed = chance.choice(list(DIRECTIONS.values()))
        time.sleep(chance.uniform(0, 1.5))
    job.await_round_of_all()
    job.stop_and_check()


@pytest.mark.parametrize("kind", ["uplink", "ring", "a tunnel's broker"])
def test_a_link_that_takes_several_timeouts_for_one_slice_is_not_cut(relayed, kind):
    settings, relays, name, _ = KINDS[kind]
    job = relayed(
        {"eu": 2} if kind == "ring" else {"us": 1}, rounds=1, elements=40_000, failure_timeout_s=2, **settings
    )
    relay = getattr(job, relays)[name]
    relay.bytes_per_second = 50_000
    job.start().processes["shard 0"].ends(0)
    assert len(relay.connections) == (2 if relays == "brokers" else 1)
    assert not job.events("leave")


def test_time_in_which_nothing_ran_is_not_waiting(relayed):
    job = relayed(TWO_REALMS, aggregator={"shards": 2}, abandon_timeout_s=5).start()
    job.await_round_of_all()
    everything = [job.broker, *job.processes.values()]
    for each in everything:
        each.send_signal(signal.SIGSTOP)
    time.sleep(7)
    for each in everything:
        each.send_signal(signal.SIGCONT)
    job.await_round_of_all()
    job.stop_and_check()


def test_stop_does_not_wait_for_a_shard_that_is_gone(relayed):
    job = relayed(TWO_REALMS, aggregator={"shards": 2}).start()
    job.await_round_of_all()
    job.processes["shard 1"].kill()
    wait_for(lambda: job.events("restart"), "the loss")
    job.stop_and_check()
