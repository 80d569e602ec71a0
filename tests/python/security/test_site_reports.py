"""What a site's kit reads of a job, before and after it is revoked."""

import json

import pytest

from deployment import wait_for

pytestmark = pytest.mark.cpu


def listen(hub, kit):
    listener = hub.start("stdbuf", "-oL", "mosquitto_sub", *hub.client_flags(kit), "-t", "#", "-d", "-F", "got %t %p")
    listener.says("Subscribed")
    return listener


def reports_in(listener, topic):
    lines = listener.output().split("\n")[:-1]
    return [json.loads(line.split(" ", 2)[2]) for line in lines if line.startswith(f"got fedring/clinics/{topic} ")]


def test_a_site_reads_the_overall_figures_and_its_own(make_hub):
    data = {"train": "{realm}.csv", "test": "{realm}.csv"}
    hub = make_hub({"eu": 1, "us": 1}, rounds=3, model={"name": "mlp", "inputs": 2, "classes": 2}, data=data).open()
    for realm, rows in [("eu", "1,0,0\n" * 30), ("us", "0,1,1\n" * 7919)]:
        (hub.folder / f"{realm}.csv").write_text("a,b,label\n" + rows)
    site, viewer = listen(hub, "sites/eu"), listen(hub, "viewer")
    hub.trainer("eu")
    hub.trainer("us")
    hub.aggregator.ends(0)
    for listener, topic in [(site, "inbox/eu/history"), (viewer, "history")]:
        wait_for(lambda: any("done" in each["counts"] for each in reports_in(listener, topic)), "the end")  # noqa: B023

    assert '"samples":7919' in viewer.output()
    assert '"samples":7919' not in site.output()
    assert '"us"' not in site.output()
    events = reports_in(site, "inbox/eu/events")
    for own, whole in zip([each for each in events if each["event"] == "round"], hub.events("round"), strict=True):
        assert own == {**whole, "commits": whole["commits"][:1]}
    assert events[-1]["participation"] == {"eu": 3}
    status = json.loads(hub.run("fedring", "status", "job.json", "--kit", "kits/sites/eu", "--json"))
    assert (status["state"], status["eval"]["samples"], list(status["eval"]["realms"])) == ("done", 7949, ["eu"])


def test_a_site_reads_only_its_own_shares_of_a_fragment(make_hub):
    hub = make_hub({"eu": 1, "us": 1}, rounds=2, uplink={"streaming": {"steps": 4, "fragments": 2, "delay": 1}}).open()
    site = listen(hub, "sites/eu")
    hub.trainer("eu")
    hub.trainer("us")
    hub.aggregator.ends(0)
    wait_for(lambda: any(each["event"] == "done" for each in reports_in(site, "inbox/eu/events")), "the end")

    def sharers(events):
        return {share["trainer"] for event in events for part in event.get("fragments", []) for share in part["shares"]}

    assert sharers(hub.events("round")) == {"eu/0", "us/0"}
    assert sharers(reports_in(site, "inbox/eu/events")) == {"eu/0"}


@pytest.mark.parametrize("uplink", ["tcp", "mqtt"])
@pytest.mark.parametrize("is_broker_here", [True, False])
def test_a_revoked_site_is_not_admitted_or_waited_for_and_reads_nothing_more(make_hub, uplink, is_broker_here):
    hub = make_hub({"eu": 1, "us": 1}, uplink={"backend": uplink})
    del hub.job["roles"]["aggregator"]["quorum"]
    hub.write_job()
    hub.open()
    hub.trainer("eu")
    hub.trainer("us")
    listener = listen(hub, "sites/us")
    hub.await_round_of("eu/0", "us/0")
    if not is_broker_here:
        (hub.kits / "broker/mosquitto.pid").unlink()
    untouched = {file: file.stat().st_mtime_ns for file in (hub.kits / "sites/eu").iterdir()}

    assert ("the broker has taken up" if is_broker_here else "send the broker SIGHUP") in hub.provision(
        "--revoke", "us"
    )
    hub.await_round_of("eu/0")
    first = hub.await_round_of("eu/0")["round"]
    wait_for(lambda: hub.events("round", round=first + 30), "further rounds")
    assert max(each["round"] for each in reports_in(listener, "inbox/us/events")) < first
    assert len(hub.events("join", trainer="us/0")) == len(hub.events("leave")) == 1
    assert untouched == {file: file.stat().st_mtime_ns for file in (hub.kits / "sites/eu").iterdir()}
    if is_broker_here:
        assert "revoked" in hub.run("fedring", "status", "job.json", "--kit", "kits/sites/us", status=2)

    hub.provision("--renew", "us")
    hub.await_round_of("eu/0", "us/0")
    hub.check_model()
