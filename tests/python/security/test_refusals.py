"""Who is kept out of a job that has kits, and what a client that is let in still cannot do."""

import contextlib
import itertools
import json
import shutil
import socket
import ssl
import struct

import pytest

from deployment import trainers_in, wait_for
from frames import PROTOCOL, answer_to, dial, frame, hello, receive
from hub import free_port

EMPTY_SUMMARY = {
    **dict.fromkeys(["shares", "rejected", "late", "drifted", "warnings", "withdrawn"], ()),
    "metrics": {},
    "evaluation": {"samples": 0, "metrics": {}, "pooled": {}, "undefined": [], "trainers": [], "was_run": False},
    "realms": {},
}


@pytest.fixture
def hub(make_hub):
    return make_hub({"eu": 1, "us": 1}).open()


def test_the_broker_and_the_aggregator_refuse_every_certificate_but_a_good_one(make_hub):
    hub = make_hub({"eu": 1, "expired": 0, "revoked": 0})
    hub.provision("--broker", f"mqtts://127.0.0.1:{hub.port}", "--except", "expired")
    hub.provision("--renew", "expired", "--days", "0.00001")
    hub.provision("--revoke", "revoked")
    hub.provision("--out", "foreign")
    shutil.copy(hub.kits / "sites/eu/ca.pem", hub.folder / "both.pem")
    hub.open()
    wait_for(
        lambda: hub.start("openssl", "x509", "-checkend", "0", "-in", "kits/sites/expired/cert.pem").wait(), "expiry"
    )

    assert answer_to(dial(hub.address, hub.kits / "sites/eu"), frame(b"")) == (0, b"")
    for kit, complaint in [
        (None, "it has no certificate"),
        (hub.folder / "foreign/sites/eu", "its certificate is from another CA"),
        (hub.kits / "sites/expired", "its certificate expired on"),
        (hub.kits / "sites/revoked", "its certificate has been revoked"),
        (hub.kits / "viewer", 'its certificate is for the viewer of federation "clinics", which has no place here'),
        (hub.kits / "broker", "its certificate cannot be trusted"),
    ]:
        assert answer_to(dial(hub.address, kit), frame(hello("eu/0"))) is None
        hub.aggregator.says(complaint)
        connect = b"\x10\x0d\0\4MQTT\5\2\0\0\0\0\0"
        with dial(("127.0.0.1", hub.port), kit) as broker:
            if kit == hub.kits / "viewer":
                broker.sendall(connect)
                assert broker.recv(4)[::3] == b"\x20\0"
            else:
                with pytest.raises(ssl.SSLError, match="ALERT"):
                    broker.recv(1)
    for address in (hub.address, ("127.0.0.1", hub.port)):
        with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
            dial(address, hub.kits / "sites/eu", newest=ssl.TLSVersion.TLSv1_2)
    with socket.create_connection(hub.address) as plain:
        plain.sendall(frame(hello("eu/0")))
        hub.aggregator.says("it does not speak TLS 1.3")

    trainer = ["fedring-trainer", "job.json", "--index", "0", "--broker", f"mqtts://127.0.0.1:{hub.port}"]
    for flags, complaint in [
        (["--realm", "eu", "--broker-ca", "both.pem"], "it asks for a certificate, and there is no kit"),
        (["--kit", "foreign/sites/eu"], "its certificate is from another CA"),
        (["--kit", "foreign/sites/eu", "--broker-ca", "both.pem"], "it does not trust the CA of this kit"),
        (["--kit", "kits/sites/expired"], "the certificate expired on"),
        (["--kit", "kits/sites/revoked"], "this kit's certificate has been revoked"),
        (["--kit", "kits/sites/eu", "--realm", "revoked"], 'cannot speak for the site "revoked"'),
        (["--kit", "kits/viewer"], "a trainer needs one of those in sites/"),
        (["--kit", "kits"], "it is not a kit"),
    ]:
        assert complaint in hub.run(*trainer, *flags, status=2)
    assert not hub.events("join")
    hub.trainer("eu")
    hub.await_round_of("eu/0")


def test_a_certificate_for_another_host_is_refused(make_hub):
    hub = make_hub({"eu": 2})
    hub.open()
    hub.broker.kill()
    settings = hub.kits / "broker/mosquitto.conf"
    settings.write_text(f"listener {hub.port} 127.0.0.4\n" + settings.read_text().split("\n", 1)[1])
    hub.start_broker()
    trainer = hub.trainer("eu", "--broker", f"mqtts://127.0.0.4:{hub.port}")
    assert "its certificate is for another host: 127.0.0.1" in trainer.ends(2)
    aggregator = hub.start("fedring-aggregator", "job.json", "--kit", "kits/aggregator", "--advertise", "127.0.0.5")
    assert "nobody would accept it at 127.0.0.5" in aggregator.ends(2)


def test_a_site_cannot_pose_as_the_broker(make_hub):
    hub = make_hub({"eu": 1, "us": 1})
    hub.provision("--broker", f"mqtts://127.0.0.1:{hub.port}", "--host", "us=127.0.0.1")
    for name in ("cert.pem", "key.pem"):
        shutil.copy(hub.kits / "sites/us" / name, hub.kits / "broker")
    hub.start_broker(settings="kits/broker/mosquitto.conf")
    assert 'its certificate is for the site "us"' in hub.trainer("eu").ends(2)


@pytest.mark.parametrize("victim", ["aggregator", "sites/eu"])
def test_a_host_that_a_renewed_certificate_lacks_is_refused_on_uplinks_and_rings(make_hub, victim):
    hub = make_hub({"eu": 2}, aggregator={"join_wait_s": 60})
    hub.open("--host", "eu=127.0.0.1")
    first = hub.trainer("eu")
    wait_for(lambda: hub.events("join"), "the first trainer")
    kit = hub.copy_kit("sites/eu", "second")
    name = "clinics:" + victim.replace("sites/", "site:")
    hub.run(
        *f"openssl req -new -x509 -key kits/{victim}/key.pem -subj /CN={name} -out kits/{victim}/cert.pem".split(),
        *[
            "-CA",
            "kits/aggregator/ca.pem",
            "-CAkey",
            "kits/authority/key.pem",
            "-addext",
            "subjectAltName=DNS:elsewhere",
        ],
    )
    (hub.aggregator if victim == "aggregator" else first).says("has changed, and is in use")
    second = hub.start("fedring-trainer", "job.json", "--kit", kit, "--index", "1")
    (first if victim == "aggregator" else second).says("its certificate is for another host: elsewhere")


def test_a_site_cannot_commit_or_register_in_anothers_name(hub):
    registration = {
        "type": "register_shard",
        "shard": 1,
        "shards": 2,
        "incarnation": 1,
        "coordinator": 1,
        "settings": {},
        "address": "a:1",
        "folder": 1,
    }
    for message, claim in [
        (hello("us/0"), 'the site "us"'),
        (hello("eu/aggregator"), 'the aggregator "eu"'),
        (registration, "the aggregator of federation"),
    ]:
        assert answer_to(dial(hub.address, hub.kits / "sites/eu"), frame(message)) is None
        hub.aggregator.says(f"it speaks for {claim}")


def test_a_site_cannot_enter_anothers_ring(hub):
    port = free_port()
    trainer = hub.trainer("eu", "--listen", f"127.0.0.1:{port}")
    wait_for(lambda: hub.events("join"), "the trainer")
    assert answer_to(dial(("127.0.0.1", port), hub.kits / "sites/eu"), frame(b"")) == (0, b"")
    for kit in ("sites/us", "aggregator"):
        assert answer_to(dial(("127.0.0.1", port), hub.kits / kit), frame(b"")) is None
    trainer.says('its certificate is for the site "us" of federation "clinics", which has no place here')


def test_the_acl_gives_each_holder_its_own_topics_alone(make_hub):
    hub = make_hub({"eu": 1, "eu/de": 1, "us": 1})
    hub.job["roles"]["region"] = {"kind": "aggregator", "realms": {"eu": 1}}
    hub.job["channels"] |= {role: {"pair": [role, "region"]} for role in ("trainer", "aggregator")}
    hub.write_job()
    hub.provision("--broker", f"mqtts://127.0.0.1:{hub.port}")
    hub.start_broker()

    def client(program, kit, *flags):
        return hub.start("stdbuf", "-oL", program, *hub.client_flags(kit), "-V", "5", "-q", "1", *flags)

    parties = ["eu/0", "eu:de/0", "eu/aggregator", "us/0"]
    topics = ["aggregator", "aggregator/eu", "dashboard", "history", "stop", "reports/eu", "up/us/0/0", "up/eu/0/eu"]
    topics = [f"{kind}/{party}" for kind in ("presence", "inbox", "down") for party in parties] + topics
    topics += ["inbox/us/events", "events"]
    news = ["dashboard", "history", "events"]
    rights = {
        "viewer": ([], ["aggregator", *news]),
        "operator": (["stop"], ["aggregator", *news]),
        "sites/us": (["presence/us/0", "up/us/0/0"], ["inbox/us/0", "down/us/0", "aggregator", "inbox/us/events"]),
        "sites/eu": (["presence/eu/0", "up/eu/0/eu"], ["inbox/eu/0", "down/eu/0", "aggregator", "aggregator/eu"]),
    }
    for kit, (writes, reads) in rights.items():
        denied = {
            topic: "Not authorized" in client("mosquitto_pub", kit, "-t", f"fedring/clinics/{topic}", "-n").ends(0)
            for topic in topics
        }
        assert [topic for topic in topics if not denied[topic]] == writes
        listener = client("mosquitto_sub", kit, "-t", "#", "-d", "-F", "got %t")
        listener.says("Subscribed")
        for topic in [*topics, "aggregator"]:
            client("mosquitto_pub", "aggregator", "-t", f"fedring/clinics/{topic}", "-m", "x").ends(0)
        wait_for(lambda listener=listener: listener.output().count("got fedring/clinics/aggregator\n") == 2, "the last")
        assert [line[20:] for line in listener.output().splitlines() if line.startswith("got ")][:-1] == reads


def publish(hub, kit, topic, message):
    (hub.folder / "message").write_bytes(message if isinstance(message, bytes) else json.dumps(message).encode())
    hub.run("mosquitto_pub", *hub.client_flags(kit), "-t", f"fedring/clinics/{topic}", "-f", "message")


def test_a_tunnel_ends_at_a_gap_and_when_it_claims_to_have_read_what_was_never_sent(make_hub):
    hub = make_hub({"eu": 1, "us": 0}, uplink={"backend": "mqtt"}).open()
    hub.trainer("eu")
    hub.await_round_of("eu/0")
    for tunnel, (offset, consumed, complaint) in enumerate([(5, 0, "has dropped a message"), (0, 5, "to its window")]):
        publish(hub, "sites/us", "up/us/0/0", struct.pack("<2I3Q", 1, 0, tunnel, 0, 0))
        publish(hub, "sites/us", "up/us/0/0", struct.pack("<2I3Q", 1, 1, tunnel, offset, consumed))
        hub.aggregator.says(complaint)
    publish(hub, "sites/us", "up/us/below:0/0", struct.pack("<2I3Q", 1, 0, 9, 0, 0))
    hub.aggregator.says("the topic is no trainer's")
    hub.await_round_of("eu/0")


def test_a_site_cannot_leave_for_another_or_write_the_dashboard_through_its_own_topic(hub):
    hub.trainer("eu")
    hub.trainer("us")
    hub.await_round_of("eu/0", "us/0")
    heartbeat = {
        "incarnation": 1,
        "state": "left",
        "sequence": 1,
        "aggregator": 1,
        "view": 0,
        "address": "",
        "training": False,
    }
    heartbeat |= {"nccl_id": "", "cause": "", "able": True}
    publish(hub, "sites/eu", "presence/eu/0", {**heartbeat, "id": "us/0"})
    hub.aggregator.says("it speaks for us/0")
    publish(
        hub, "sites/eu", "presence/eu/0", {**heartbeat, "id": "eu/0", "below": {"realms": {}, "waiting_for": ["us"]}}
    )
    hub.aggregator.says("a roster only from a middle aggregator")
    hub.await_round_of("eu/0", "us/0")
    assert not hub.events("leave")


def test_a_site_whose_certificate_runs_out_stays_away_until_it_is_renewed(make_hub):
    hub = make_hub({"eu": 1, "us": 1}).open()
    hub.trainer("eu")
    expiring = hub.trainer("us")
    hub.await_round_of("eu/0", "us/0")
    hub.provision("--renew", "us", "--days", "0.00002")
    expiring.says("this kit's certificate has expired")
    hub.await_round_of("eu/0")
    assert len(hub.events("join", trainer="us/0")) == 1
    hub.provision("--renew", "us")
    hub.await_round_of("eu/0", "us/0")


def test_a_job_file_with_a_middle_aggregator_that_the_job_lacks_is_refused(make_hub):
    hub = make_hub({"eu": 1}).open()
    hub.job["roles"]["region"] = {"kind": "aggregator", "realms": {"eu": 1}}
    hub.job["channels"] |= {role: {"pair": [role, "region"]} for role in ("trainer", "aggregator")}
    del hub.job["channels"]["uplink"]
    hub.write_job()
    assert "job file is not the aggregator's" in hub.trainer("eu").ends(2)


def test_another_protocol_is_refused_in_words(hub):
    assert answer_to(dial(hub.address, hub.kits / "sites/eu"), frame(hello("eu/0"), version=1)) is None
    hub.aggregator.says(f"it speaks version 1 of the protocol, not {PROTOCOL}")
    hub.aggregator.kill()
    trainer = hub.trainer("eu")
    wait_for(lambda: publish(hub, "aggregator", "aggregator", {"protocol": 1}) or trainer.poll(), "the refusal")
    assert f"version 1 of the protocol, not {PROTOCOL}; run the same release" in trainer.ends(2)


def test_idle_and_greedy_clients_do_not_starve_a_job(make_hub):
    hub = make_hub({"eu": 1, "us": 0}, aggregator={"shards": 2}, failure_timeout_s=3).open()
    second = ("127.0.0.1", free_port())
    shard = hub.start_aggregator("--shard", "1", "--listen", f"127.0.0.1:{second[1]}")
    idle = [socket.create_connection(hub.address, source_address=("127.0.0.2", 0)) for _ in range(300)]
    hub.trainer("eu")
    hub.await_round_of("eu/0")
    assert all(each.recv(1) == b"" for each in idle)

    def greet(trainer):
        connection = dial(second, hub.kits / "sites/us")
        connection.sendall(frame(hello(trainer), shard=1))
        assert json.loads(receive(connection)[1])["type"] == "hello_reply"
        return connection

    def is_closed(connection):
        while receive(connection):
            pass
        return True

    assert answer_to(dial(second, hub.kits / "sites/us"), frame(b"", length=2 << 20, shard=1)) is None
    shard.says("a message is too long")
    for data, complaint in [
        (frame(b"", kind=1, length=2 << 20, shard=1), "a frame of 2097152 bytes is too long"),
        (frame(b"rows", kind=1, section=1, shard=1), "more rows than there is room for"),
    ]:
        with greet("us/0") as connection:
            connection.sendall(data)
            shard.says(complaint)
    first, *_others = (greet(f"us/{index}") for index in range(9))
    assert is_closed(first)
    hub.await_round_of("eu/0")
    hub.check_model()


def test_a_ring_cannot_upload_pending_commits_without_end(make_hub):
    hub = make_hub({"eu": 1, "us": 0}, aggregator={"shards": 2}, model={"name": "synthetic", "step_ms": 600_000}).open()
    second = ("127.0.0.1", free_port())
    shard = hub.start_aggregator("--shard", "1", "--listen", f"127.0.0.1:{second[1]}")
    hub.trainer("eu")
    wait_for(lambda: hub.events("start"), "round 1")
    with dial(second, hub.kits / "sites/us") as connection:
        connection.sendall(frame(hello("us/0"), shard=1))
        _, part = (json.loads(receive(connection)[1]) for _ in range(2))
        for serial in range(1, 10):
            connection.sendall(
                frame(
                    {
                        "type": "commit",
                        "base_version": part["base_version"],
                        "serial": serial,
                        "summary": EMPTY_SUMMARY,
                    },
                    shard=1,
                )
            )
        shard.says("its ring has sent too many commits")


@pytest.mark.parametrize(
    ("compression", "encoding", "payload", "complaint"),
    [
        ("int4", 4, b"\x08" * 64 * 132, "an encoded slice is malformed"),
        ("topk", 5, b"\xff" * 16 * 128, "an encoded slice is malformed"),
        ("topk", 6, b"\0" * 16 * 644, "a slice is not encoded as the job says"),
    ],
    ids=["negative zeros", "equal indices", "the codec of downloads"],
)
def test_a_malformed_code_is_refused_and_the_shard_carries_on(make_hub, compression, encoding, payload, complaint):
    model = {"name": "synthetic", "tensors": 1, "elements": 600_000, "step_ms": 600_000}
    hub = make_hub({"eu": 1, "us": 0}, aggregator={"shards": 2}, uplink={"compression": compression}, model=model)
    second = ("127.0.0.1", free_port())
    shard = hub.open().start_aggregator("--shard", "1", "--listen", f"127.0.0.1:{second[1]}")
    hub.trainer("eu")
    wait_for(lambda: hub.events("start"), "round 1")
    with dial(second, hub.kits / "sites/us") as connection:
        connection.sendall(frame(hello("us/0"), shard=1))
        _, part = (json.loads(receive(connection)[1]) for _ in range(2))
        commit = {"type": "begin_commit", "base_version": part["base_version"], "serial": 1, "samples": 1}
        connection.sendall(frame(commit, shard=1))
        # This shard's first slice is the model's second stripe.
        offset = {"int4": 64, "topk": 256}[compression] << 10
        connection.sendall(frame(payload, kind=1, shard=1, encoding=encoding, transfer=1, offset=offset))
        shard.says(complaint)
    assert answer_to(dial(second, hub.kits / "sites/us"), frame(hello("us/0", incarnation=2), shard=1))


def pose_as(hub, trainer, **more):
    """Return a function that sends one heartbeat in that trainer's name, and does nothing else that a trainer does."""
    kit = f"sites/{trainer.split('/')[0]}"
    aggregator_heartbeat = hub.run("mosquitto_sub", *hub.client_flags(kit), "-t", "fedring/clinics/aggregator", "-C", 1)
    heartbeat = {
        "id": trainer,
        "incarnation": 1,
        "state": "alive",
        "aggregator": json.loads(aggregator_heartbeat)["incarnation"],
    }
    heartbeat |= {"view": 0, "address": "127.0.0.1:1", "training": False, "nccl_id": "", "cause": "", "able": True}
    sequence = itertools.count(1)
    return lambda: publish(hub, kit, f"presence/{trainer}", {**heartbeat, "sequence": next(sequence), **more})


def spec(name, *shape):
    return {"name": name, "dtype": "F32", "shape": shape, "kind": "parameter", "aliases": []}


def test_the_first_site_cannot_name_a_model_that_the_hub_has_no_room_for(hub):
    pose_as(hub, "eu/0", tensors=[{**spec("w", 2**36), "dtype": "F64"}])()
    (rejected,) = wait_for(lambda: hub.events("rejected"), "the refusal")
    assert "the aggregator's machine has" in rejected["cause"]
    assert hub.aggregator.poll() is None


@pytest.mark.parametrize(("idle", "working"), [("eu", "us"), ("us", "eu")])
def test_a_site_that_never_commits_holds_up_neither_the_start_nor_the_end(make_hub, idle, working):
    timeouts = {"failure_timeout_s": 3, "stall_timeout_s": 6, "abandon_timeout_s": 6}
    hub = make_hub({"eu": 1, "us": 1}, rounds=2, aggregator={"deadline_s": 0.5}, **timeouts).open()
    beat = pose_as(hub, f"{idle}/0", tensors=[spec(f"tensors.{index}", 300_000) for index in (0, 1)])
    hub.trainer(working)
    links = []

    def stay_in():
        beat()
        try:
            while links and links[-1].recv(1 << 20):
                pass
        except ssl.SSLWantReadError:
            return
        except OSError:
            pass
        with contextlib.suppress(OSError):
            links.append(dial(hub.address, hub.kits / "sites" / idle))
            links[-1].sendall(frame(hello(f"{idle}/0")))
            links[-1].setblocking(False)

    wait_for(lambda: hub.aggregator.poll() is not None or stay_in(), "the end")
    hub.aggregator.ends(0)
    assert [trainers_in(each) for each in hub.events("round")] == [[f"{working}/0"]] * 2
    causes = [each["cause"] for each in hub.events("leave")]
    assert causes == ["it did not send the initial weights in time"] * (idle == "eu")


def test_no_other_process_can_use_the_broker_proxy(hub):
    listening = hub.run("ss", "--listening", "--tcp", "--numeric", "--processes", "--no-header")
    ports = {
        int(line.split()[3].split(":")[1]) for line in listening.splitlines() if f"pid={hub.aggregator.pid}," in line
    }
    (broker_proxy_port,) = ports - {hub.address[1]}
    with socket.create_connection(("127.0.0.1", broker_proxy_port), timeout=60) as thief:
        assert thief.recv(1) == b""
