"""`fedring broker`, and a Mosquitto that a user starts from the same kit."""

import os
import shutil

import pytest

from hub import free_port


def provisioned(make_hub, realms=("eu",)):
    hub = make_hub(dict.fromkeys(realms, 1), rounds=2)
    hub.provision("--broker", f"mqtts://127.0.0.1:{hub.port}")
    return hub


def trains(hub, *flags):
    aggregator = hub.start_aggregator(*flags)
    for realm in hub.job["roles"]["trainer"]["realms"]:
        hub.trainer(realm, *flags)
    aggregator.ends(0)
    return len(hub.events("round")) == 2


@pytest.mark.parametrize("settings", [None, "kits/broker/mosquitto.conf"])
def test_either_broker_takes_up_a_new_site(make_hub, settings):
    hub = provisioned(make_hub)
    hub.start_broker(settings=settings)
    hub.job["roles"]["trainer"]["realms"]["us"] = 1
    hub.job["roles"]["aggregator"]["quorum"] = 2
    hub.write_job()
    assert "the broker has taken up" in hub.provision()
    hub.broker.says("Reloading config")
    assert trains(hub)


@pytest.mark.parametrize("has_settings", [True, False])
def test_a_kit_that_was_moved_still_admits_only_its_holders(make_hub, has_settings):
    hub = provisioned(make_hub)
    moved = shutil.move(hub.kits / "broker", hub.folder / "zürich #1 hub")
    if not has_settings:
        (moved / "mosquitto.conf").unlink()
    hub.start_broker(kit=moved)
    stranger = hub.start("mosquitto_pub", *hub.client_flags("viewer")[:6], "-q", "1", "-t", "a", "-m", "b")
    assert stranger.wait() != 0
    assert trains(hub)


def test_a_kit_may_be_read_only(make_hub):
    hub = provisioned(make_hub)
    before = sorted(os.listdir(hub.kits / "broker"))
    hub.folder.chmod(0o755)
    (hub.kits / "broker").chmod(0o500)
    without_roots_power = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    hub.start_broker(*without_roots_power)
    assert trains(hub)
    assert sorted(os.listdir(hub.kits / "broker")) == before


def test_a_users_changes_to_the_settings_hold_as_windows_saves_them(make_hub):
    hub, port = provisioned(make_hub), free_port()
    settings = hub.kits / "broker/mosquitto.conf"
    text = "# Our gateway forwards to this port.\n" + settings.read_text().replace(str(hub.port), str(port))
    settings.write_text(text, encoding="utf-8-sig", newline="\r\n")
    hub.start_broker()
    assert trains(hub, "--broker", f"mqtts://127.0.0.1:{port}")


@pytest.mark.parametrize("kit", ["kits/broker/", "moved"])
def test_an_acl_of_the_users_own_is_the_one_that_holds(make_hub, kit):
    hub = provisioned(make_hub)
    (hub.folder / "acl").write_text("user nobody\n")
    settings = hub.kits / "broker/mosquitto.conf"
    settings.write_text(settings.read_text().replace(str(hub.kits / "broker/acl"), str(hub.folder / "acl")))
    (hub.kits / "broker").rename(hub.folder / kit)
    hub.start_broker(kit=kit)
    assert "FAIL  ACL" in hub.run("fedring", "doctor", "job.json", "--kit", "kits/sites/eu", status=1)


def test_mistakes_are_named(make_hub):
    hub = provisioned(make_hub)
    assert "--kit is required" in hub.run("fedring", "broker", status=2)
    assert "a broker needs the kit broker" in hub.run("fedring", "broker", "--kit", "kits/sites/eu", status=2)
    assert "kist" in hub.run("fedring", "broker", status=2, FEDRING_KIT="kist")
    hub.start_broker()
    assert f"runs already, as process {hub.broker.pid}" in hub.run(
        "fedring", "broker", "--kit", "kits/broker", status=2
    )
    assert "the broker has taken up" in hub.provision("--renew", "broker")
    emptied = shutil.copytree(hub.kits / "broker", hub.folder / "emptied")
    for text in "", "\ufeff \r\n", "# listener 8883\n":
        (emptied / "mosquitto.conf").write_text(text)
        assert "mosquitto.conf: it has no listener" in hub.run("fedring", "broker", "--kit", emptied, status=2)


def test_a_pid_file_of_the_users_own_is_the_one_that_is_written(make_hub):
    hub = provisioned(make_hub)
    settings, own = hub.kits / "broker/mosquitto.conf", hub.folder / "own.pid"
    settings.write_text(f"pid_file {own}\n" + settings.read_text())
    hub.start_broker()
    assert int(own.read_text()) == hub.broker.pid
