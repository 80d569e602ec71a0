"""Brokers with limits, and brokers that say goodbye."""

import pytest

from deployment import wait_for

pytestmark = pytest.mark.cpu

DISCONNECT_FOR_KEEPALIVE = bytes([0xE0, 2, 0x8D, 0])


def test_a_process_dials_again_after_a_disconnect_packet(relayed):
    job = relayed({"eu": 1}, failure_timeout_s=600).start()
    job.await_round_of_all()
    relay = job.brokers["eu/0"]
    (connection,) = relay.connections
    connection.swallowed = {"down"}
    connection.sockets[0].sendall(DISCONNECT_FOR_KEEPALIVE)
    job.processes["eu/0"].says("reached the broker")
    job.await_round_of_all()
    job.stop_and_check()


def test_tunnels_keep_to_the_packet_limit(relayed):
    job = relayed({"eu": 1}, uplink={"backend": "mqtt"}, broker="max_packet_size 20000", failure_timeout_s=10).start()
    wait_for(lambda: len(job.events("round")) > 20, "rounds")
    assert "20.0 kB" in job.command("doctor", "--realm", "eu", "--index", 0).ends(0)
    job.stop_and_check()
    assert len(job.brokers["eu/0"].connections) == 2


def test_a_trainer_whose_list_of_tensors_is_too_large_ends_and_names_the_limit(relayed):
    job = relayed(
        {"eu": 1}, broker="max_packet_size 20000", model={"name": "synthetic", "tensors": 10_000, "elements": 1}
    ).start()
    assert "the broker's limit for a packet is 20000" in job.processes["eu/0"].ends(2)
    assert "max_packet_size" in job.command("doctor", "--realm", "eu", "--index", 0).ends(1)


@pytest.mark.parametrize(("limit", "named"), [("max_qos 0", "QoS 0"), ("max_packet_size 4096", "4096 bytes")])
def test_a_broker_whose_limits_are_too_tight_is_refused(relayed, limit, named):
    job = relayed({"eu": 1}, broker=limit)
    assert named in job.command("doctor", "--realm", "eu", "--index", 0).ends(1)
    assert named in job.start("eu/0").processes["eu/0"].ends(2)


def test_a_list_of_tensors_that_takes_several_timeouts_gets_through(relayed):
    job = relayed({"eu": 1}, rounds=1, model={"name": "synthetic", "tensors": 10_000, "elements": 1})
    job.brokers["eu/0"].bytes_per_second = 10_000
    job.start().processes["shard 0"].ends(0)
