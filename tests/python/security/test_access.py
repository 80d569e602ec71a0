"""Provisioning, the ways to a broker, the doctor and cluster launchers."""

import json
import os
import shutil
import signal
import stat
import sys

import pytest

from deployment import WITH_PACKAGE, trainers_in, wait_for
from hub import free_port

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -noenc"


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_keys_are_private_and_provisioning_again_changes_nothing(make_hub):
    hub = make_hub({"eu/de": 1, "zürich": 1})
    output = hub.provision("--host", "hub.example.org", "--host", "2001:db8::1")
    keys = list(hub.kits.rglob("key.pem"))
    assert {str(key.parent.relative_to(hub.kits)) for key in keys} == {
        *("authority", "broker", "aggregator", "viewer", "operator", "sites/eu:de", "sites/zürich")
    }
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert not any(key.read_text().splitlines()[1] in output for key in keys)
    for host in ("-verify_hostname=hub.example.org", "-verify_ip=2001:db8::1"):
        checks = ["-x509_strict", "-crl_check", "-CRLfile=kits/viewer/revoked.pem", "-CAfile=kits/viewer/ca.pem", host]
        hub.run("openssl", "verify", *checks, "kits/aggregator/cert.pem", "kits/broker/cert.pem")

    before = files_in(hub.kits)
    assert "nothing is to be issued" in hub.provision("--host", "hub.example.org")
    hub.run("fedring", "provision", "job.json", "--request", "eu/de", "--out", "own")
    for flags, complaint in [
        (["--renew", "eu/de", "--revoke", "zurich"], 'no kit named "zurich"'),
        (["--renew", "eu/de", "--host", "a,DNS:b"], "is not an address"),
        (["--sign", "eu/de", "own/request.pem"], "add --revoke sites/eu:de"),
        (["--sign", "eu/de", "job.json"], "not a signing request"),
        (["--broker", "mqtt://hub.example.org"], "write mqtts://"),
        (["--broker", "mqtts://me:secret@hub.example.org"], "kits hold no password"),
        (["--host", "0.0.0.0"], "give what others dial"),
        (["--renew", "eu/de", "--days", "nan"], "not a number"),
        (["--renew", "eu/de", "--out", "kist"], "nothing has been issued there"),
        (["--ca-cert", "kits/viewer/cert.pem", "--ca-key", "kits/viewer/key.pem"], "has another CA already"),
    ]:
        assert complaint in hub.provision(*flags, status=2)
    assert files_in(hub.kits) == before
    hub.provision("--renew", "eu/de")
    changed = {str(file.relative_to(hub.kits)) for file, text in files_in(hub.kits).items() if text != before[file]}
    assert changed == {"authority/ledger.json", "sites/eu:de/cert.pem"}


def test_later_provisioning_neither_makes_an_awaited_key_nor_drops_a_site(make_hub):
    hub = make_hub({"eu": 1, "us": 1, "asia": 1})
    hub.provision("--except", "us", "--except", "asia")
    assert "sites/us: it waits for --sign" in hub.provision("--renew", "eu")
    hub.provision("--request", "us", "--out", "own")
    hub.provision("--sign", "us", "own/request.pem")
    assert 'belongs to the site "us"' in hub.provision("--sign", "asia", "own/request.pem", status=2)
    assert [key.parent.name for key in hub.kits.glob("sites/*/key.pem")] == ["eu"]

    del hub.job["roles"]["trainer"]["realms"]["us"]
    hub.write_job()
    assert "use the newest job file, or add --revoke sites/us" in hub.provision(status=2)
    assert "site:us" in (hub.kits / "broker/acl").read_text()
    hub.provision("--revoke", "us")
    assert "site:us" not in (hub.kits / "broker/acl").read_text()


def test_provisioning_with_the_authority_away_founds_no_other(make_hub):
    hub = make_hub({"eu": 1})
    hub.provision()
    (hub.kits / "authority").rename(hub.folder / "safe")
    before = files_in(hub.kits)
    assert "ledger.json is not; put it back" in hub.provision("--renew", "eu", status=2)
    assert files_in(hub.kits) == before
    assert not (hub.kits / "authority").exists()


def test_provisioning_again_finishes_what_was_cut_short_or_away(make_hub):
    hub = make_hub({"eu": 1, "us": 1})
    (hub.kits / "sites/eu/kit.json").mkdir(parents=True)
    assert hub.start("fedring", "provision", "job.json", "--broker", f"mqtts://127.0.0.1:{hub.port}").wait() != 0
    (hub.kits / "sites/eu/kit.json").rmdir()
    assert "sites/eu: it had no certificate" in hub.provision()

    shutil.move(hub.kits / "aggregator", hub.folder / "away")
    hub.provision("--revoke", "us")
    assert not (hub.kits / "aggregator").exists()
    shutil.move(hub.folder / "away", hub.kits / "aggregator")
    hub.open()
    for kit in ("authority", "aggregator"):
        checks = ["-crl_check", f"-CRLfile=kits/{kit}/revoked.pem", "-CAfile=kits/viewer/ca.pem"]
        assert "revoked" in hub.run("openssl", "verify", *checks, "kits/sites/us/cert.pem", status=2)
    hub.trainer("eu")
    hub.await_round_of("eu/0")


def test_kits_for_loopback_take_a_host_later_and_edited_settings_outlast_a_renewal(make_hub):
    hub = make_hub({"eu": 1})
    hub.provision()
    assert "the broker is now mqtts://hub.example.org:8883" in hub.provision("--host", "hub.example.org")
    assert json.loads((hub.kits / "sites/eu/kit.json").read_text())["broker"] == "mqtts://hub.example.org:8883"
    settings = hub.kits / "broker/mosquitto.conf"
    assert settings.read_text().startswith("listener 8883\n")
    settings.write_text("# mine\n")
    hub.provision("--renew", "broker")
    assert settings.read_text() == "# mine\n"


def test_an_existing_intermediate_ca_signs_a_request_that_openssl_made(make_hub):
    hub = make_hub({"eu": 1, "us": 1})
    hub.run(*f"openssl req -x509 {NEW_KEY} -subj /CN=root -keyout root.key -out root.pem".split())
    hub.run(
        *[
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-noenc",
            "-subj",
            "/CN=job",
            "-keyout",
            "ca.key",
            "-out",
            "ca.pem",
        ],
        "-CA",
        "root.pem",
        "-CAkey",
        "root.key",
    )
    hub.run(*f"openssl req {NEW_KEY} -subj /CN=clinics:aggregator -keyout eu.key -out eu.csr".split())
    flags = ["--ca-cert", "ca.pem", "--ca-key", "ca.key", "--sign", "eu", "eu.csr"]
    assert "all CAs up to the root" in hub.provision(*flags, status=2)
    (hub.folder / "ca.pem").write_text("".join((hub.folder / name).read_text() for name in ("ca.pem", "root.pem")))
    hub.open(*flags)
    assert not (hub.kits / "authority/key.pem").exists()
    (hub.folder / "eu.key").rename(hub.kits / "sites/eu/key.pem")
    hub.trainer("eu")
    hub.trainer("us")
    hub.await_round_of("eu/0", "us/0")
    hub.provision("--revoke", "us")
    hub.aggregator.says("its kit has been revoked")


@pytest.mark.parametrize("shape", ["shards", "tiers", "steps"])
@pytest.mark.parametrize("via", ["tls", "mqtt"])
def test_run_secure_has_tls_everywhere_and_leaves_no_key(make_hub, shape, via):
    uplink = {"backend": "mqtt" if via == "mqtt" else "tcp"} | ({"sync": "gradients"} if shape == "steps" else {})
    hub = make_hub(
        {"eu/de": 2, "eu": 1, "us": 1}, rounds=3, uplink=uplink, aggregator={"shards": 1 + (shape != "tiers")}
    )
    if shape == "tiers":
        hub.job["roles"]["region"] = {"kind": "aggregator", "realms": {"eu": 1}}
        hub.job["channels"] |= {role: {"pair": [role, "region"], **uplink} for role in ("trainer", "aggregator")}
    if shape == "steps":
        hub.job["training"] = {"optimizer": {"name": "sgd", "lr": 1}}
    hub.write_job()
    assert "broker mqtts://" in hub.run("fedring", "run", "job.json", "--secure", "--out", "out")
    rounds = hub.events("round")
    assert [sorted(trainers_in(each)) for each in rounds] == [["eu/0", "eu/de/0", "eu/de/1", "us/0"]] * 3
    assert {commit["via"] for each in rounds for commit in each["commits"]} == {via}
    assert not list(hub.folder.rglob("key.pem"))


def test_the_operators_kit_of_a_secure_run_stops_it(make_hub):
    hub = make_hub({"eu": 1})
    run = hub.start("fedring", "run", "job.json", "--secure", "--out", "out")
    hub.await_round_of("eu/0")
    (kit,) = hub.folder.glob("out/logs/kits-*/operator")
    hub.run("fedring", "stop", "job.json", "--kit", kit)
    run.ends(0)
    assert hub.events("stopping", by="request")


def test_tensors_through_the_broker_outlast_its_death(make_hub):
    hub = make_hub({"eu": 1, "us": 1}, uplink={"backend": "mqtt"}, failure_timeout_s=3).open()
    hub.trainer("eu")
    hub.trainer("us")
    hub.await_round_of("eu/0", "us/0")
    hub.restart_broker()
    hub.await_round_of("eu/0", "us/0")
    hub.check_model()


def test_ipv6_addresses_are_verified_too(make_hub):
    hub = make_hub({"eu": 2}).open(host="[::1]")
    for index in (0, 1):
        hub.trainer("eu", index=index)
    assert hub.await_round_of("eu/0", "eu/1")["commits"][0]["via"] == "tls"
    assert "committers dial [::1]:" in hub.aggregator.output()


def test_a_broker_and_a_proxy_that_want_passwords_get_them_and_no_log_does(make_hub):
    hub = make_hub({"eu": 2}, rounds=2, uplink={"backend": "mqtt"})
    hub.provision()
    hub.run("mosquitto_passwd", "-b", "-c", "passwords", "me@site", "s3cret/@:")
    (hub.folder / "login.conf").write_text(
        f"listener {hub.port} 127.0.0.1\npassword_file passwords\n{'user root' * (os.geteuid() == 0)}\n"
        "certfile kits/broker/cert.pem\nkeyfile kits/broker/key.pem\nset_tcp_nodelay true\n"
    )
    hub.start_broker(settings="login.conf")
    port = free_port()
    (hub.folder / "proxy.conf").write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth me s3cret\n")
    hub.start("tinyproxy", "-d", "-c", "proxy.conf").says("Starting main loop")

    def run(password, proxy_password, status):
        broker = f"mqtts://me%40site:{password}@localhost:{hub.port}"
        flags = ["--broker", broker, "--broker-ca", "kits/broker/ca.pem", "--out", "out"]
        flags += ["--proxy", f"http://me:{proxy_password}@127.0.0.1:{port}"]
        assert "s3cret" not in hub.run("fedring", "plan", "job.json", *flags)
        return hub.run("fedring", "run", "job.json", *flags, status=status, http_proxy="http://127.0.0.1:1")

    assert "does not accept this user name and password" in run("s3cret", "s3cret", 2)
    assert f"the proxy at 127.0.0.1:{port} says" in run("s3cret%2F%40%3A", "wrong", 2)
    run("s3cret%2F%40%3A", "s3cret", 0)
    assert [each["commits"][0]["via"] for each in hub.events("round")] == ["mqtt"] * 2
    logs = [each.log for each in hub.processes[4:]] + list(hub.folder.glob("out/logs/*"))
    assert not any("s3cret" in log.read_text() for log in logs)


def test_the_doctor_names_the_step_that_fails(make_hub):
    hub = make_hub({"eu": 1, "us": 1}).open()

    def doctor(*flags, job="job.json", status=1):
        output = hub.run("fedring", "doctor", job, "--kit", "kits/sites/eu", *flags, status=status)
        return {line[6:29].strip(): line[:5].strip() for line in output.splitlines() if line[:5].strip()}

    def failing(*flags, **changes):
        (hub.folder / "other.json").write_text(json.dumps({**hub.job, **changes}))
        return [step for step, result in doctor(*flags, job="other.json").items() if result == "FAIL"]

    steps = doctor(status=0)
    assert {steps[each] for each in ("kit", "broker TLS", "ACL", "job file", "aggregator TLS", "ring port")} == {"ok"}
    assert not hub.events("join")
    assert "warning" not in hub.aggregator.output()

    assert failing("--realm", "us") == ["kit"]
    assert failing("--broker", "mqtts://x..y") == ["broker name lookup", "ring port"]
    assert failing("--broker", f"mqtts://127.0.0.1:{free_port()}") == ["broker reach"]
    assert failing("--proxy", f"http://127.0.0.1:{hub.port}") == ["broker proxy"]
    assert failing("--broker", f"mqtt://127.0.0.1:{hub.port}") == ["broker login"]
    hub.provision("--out", "foreign")
    assert failing("--broker-ca", "foreign/viewer/ca.pem") == ["broker TLS"]
    assert failing(seed=5) == ["job file"]
    assert failing("--listen", f"127.0.0.1:{hub.port}") == ["ring port"]
    mlp = {"model": {"name": "mlp", "inputs": 2, "classes": 2}, "data": {"train": "missing.csv"}}
    assert failing(**mlp) == ["job file", "data"]

    hub.provision("--renew", "eu", "--days", "3")
    assert doctor(status=0)["kit"] == "warn"
    hub.aggregator.kill()
    hub.start_aggregator("--advertise", f"127.0.0.1:{free_port()}").says("committers dial")
    assert failing() == ["aggregator reach"]
    acl = hub.kits / "broker/acl"
    for rules in ("", "user clinics:site:eu\ntopic readwrite #\n"):
        acl.write_text(rules)
        hub.restart_broker()
        assert "ACL" in failing()

    hub.provision("--revoke", "eu")
    hub.restart_broker()
    assert [failing() for _ in range(5)] == [["broker TLS"]] * 5


def test_a_site_that_the_acl_does_not_know_yet_is_told_so(make_hub):
    hub = make_hub({"eu": 1}).open()
    hub.job["roles"]["trainer"]["realms"]["us"] = 1
    hub.write_job()
    (hub.kits / "broker/mosquitto.pid").unlink()  # As if the broker were on another machine.
    hub.provision()
    hub.trainer("us").says("send the broker SIGHUP")
    hub.broker.send_signal(signal.SIGHUP)
    hub.trainer("eu")
    hub.await_round_of("eu/0", "us/0")


SCRIPT = """
import numpy, fedring
run = fedring.join({"w": numpy.zeros(1)})
for rnd in run.rounds():
    rnd.samples = 10 * run.index + fedring.local_rank() + 1
"""


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun", "slurm", "kubernetes"])
def test_a_trainer_takes_its_index_from_its_launcher(make_hub, launcher):
    hub = make_hub({"eu": 2}, rounds=1)
    del hub.job["model"]
    hub.job["roles"]["trainer"]["command"] = ["unused"]
    hub.write_job()
    hub.open()
    (hub.folder / "train.py").write_text(SCRIPT)
    site = {"FEDRING_JOB": "job.json", "FEDRING_KIT": "kits/sites/eu", **WITH_PACKAGE}
    script = [sys.executable, "train.py"]
    if launcher == "torchrun":  # As if Slurm had started it.
        place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
        hub.start(sys.executable, "-m", "torch.distributed.run", *place, "train.py", SLURM_PROCID="0", **site)
    elif launcher == "mpirun":
        hub.start("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *script, **site)
    for rank in ("0", "1"):
        if launcher == "slurm":
            hub.start(*script, SLURM_PROCID=rank, SLURM_LOCALID="0", **site)
        elif launcher == "kubernetes":
            hub.start(*script, JOB_COMPLETION_INDEX=rank, **site)
    hub.processes[-1].ends(0)
    (commit,) = wait_for(lambda: hub.events("round"), "the round")[0]["commits"]
    assert (commit["trainers"], commit["samples"]) == (["eu/0", "eu/1"], 12 if launcher == "slurm" else 13)
