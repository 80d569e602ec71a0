"""The page in a real browser, and the rest of what the dashboard serves."""

import http.client
import json
import re
import socket
import subprocess
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

import fedring
import schema
from browsing import NASTY, curves_on
from deployment import wait_for
from hub import FOREVER

pytestmark = pytest.mark.cpu


def address_of(process):
    process.says("the dashboard is at")
    return wait_for(lambda: re.search(r"http://\S+(?=\n)", process.output()), "the address")[0]


def get(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def round_on(page):
    return int(page.locator("#tiles dd").first.inner_text().split(" /")[0].replace(",", ""))


def test_a_browser_sees_rounds_advance_a_committer_replaced_a_joiner_admitted_and_the_aggregator_die(browse, deploy):
    def script(trainer):
        for rnd in fedring.join({"w": np.zeros(1000)}).rounds():
            if trainer == "us/0" and (job.folder / "hold").exists():
                job.mark("held")
                job.await_mark("release")
            time.sleep(0.05)
            rnd.samples = 1
            rnd.report(loss=1 / rnd.number)

    job = deploy({"eu": 3, "us": 1}, rounds=FOREVER)
    page = browse(address_of(job.command("dashboard")))
    expect(page.locator("#state")).to_have_text("waiting")
    expect(page.locator(".awaiting").last).to_have_text("awaits us/0")
    trainers = job.start_all(script)
    expect(page.locator("#state")).to_have_text("running")
    seen = round_on(page)
    wait_for(lambda: round_on(page) > seen + 3, "rounds to advance")

    committers = page.locator("svg .committer > title")
    expect(committers).to_have_text([re.compile("eu/0"), re.compile("us/0")])
    trainers["eu/0"].kill()
    expect(committers).to_have_text([re.compile("eu/1"), re.compile("us/0")])
    expect(page.locator("#incidents li", has=page.locator(".leave"))).to_contain_text("eu/0: ")

    job.mark("hold")
    expect(page.locator("#headline")).to_have_text("waiting for us/0")
    job.await_mark("held")
    job.start("eu/7", script)
    expect(page.locator('.pending[data-trainer="eu/7"]')).to_be_visible()
    job.mark("release")
    expect(page.locator('.member[data-trainer="eu/7"]')).to_be_visible()

    job.aggregator.kill()
    expect(page.locator("#state")).to_have_text("dead")
    late = browse(address_of(job.command("dashboard")), viewport={"width": 360, "height": 700}, color_scheme="dark")
    expect(late.locator("#state")).to_have_text("dead")
    expect(late.locator("#incidents")).to_contain_text("the job begins")
    assert curves_on(late)[0].keys() == {"overall", "eu", "us"}
    assert late.evaluate("document.documentElement.scrollWidth") == 360

    job.job["roles"]["aggregator"]["join_wait_s"] = 1  # eu/0 stays dead.
    job.start_aggregator()
    expect(page.locator("#incidents")).to_contain_text("the job resumes")
    expect(page.locator("#state")).to_have_text("running")
    first_round, first_loss = curves_on(page)[0]["overall"][0]
    assert first_loss == pytest.approx(np.mean(1 / np.arange(1, first_round + 1)), rel=1e-3)


def test_names_from_users_stay_text_in_the_page_the_report_the_terminal_and_the_metrics(browse, deploy):
    def script(trainer):
        run = fedring.join({"w": np.zeros(3)}, evaluate=lambda _: {"samples": 1, NASTY: 2, "__proto__": 1e300})
        for rnd in run.rounds():
            rnd.samples = 1
            rnd.report(**{NASTY: len(trainer), "constructor": -1})
            if trainer == "eu/1" and rnd.number == 2:
                run.leave(NASTY)

    job = deploy({"eu": 2, "zürich": 1}, rounds=3)
    watch = job.command("watch")
    job.run(script)
    url = address_of(job.command("dashboard"))
    job.command("report", job.out).ends(0)
    for page in (browse(url), browse((job.out / "report.html").as_uri())):
        expect(page).to_have_title("test: done")
        expect(page.locator("#curves h3").first).to_contain_text("training </script><img src=x")
        expect(page.locator("#incidents")).to_contain_text("</script><img src=x")
        expect(page.locator(".realm h3")).to_have_text(["eu", "zürich"])
        assert page.locator("img").count() == 0
        assert curves_on(page)[0]["zürich"] == [[1, 8], [2, 8], [3, 8]]
        assert page.locator("svg [data-trainer]").count() == 2

    for output in (watch.ends(0), job.command("status").ends(0)):
        assert "</script>" in output
        assert not set("\x1b\x9b\u202e") & set(output)
    metrics = get(url, "/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert 'fedring_round{fedring_job="test"} 3\n' in metrics
    assert 'fedring_events_total{fedring_job="test",event="leave"} 1\n' in metrics
    label = NASTY.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    assert f'fedring_evaluation_metric{{fedring_job="test",name="{label}"}} 2\n' in metrics


@pytest.mark.parametrize("sync", ["weights", "gradients"])
def test_a_round_is_split_into_its_phases_and_the_straggler_is_named(deploy, sync):
    def script(trainer):
        run = fedring.join({"w": np.zeros(250_000, np.float32)}, gradients={"w": np.zeros(250_000, np.float32)})
        for rnd in run.rounds():
            time.sleep(1 if trainer == "us/1" else 0)
            rnd.samples = 1
            rnd.reduce()

    job = deploy({"eu": 3, "us": 2}, sync=sync)
    job.run(script)
    for each in job.events("round"):
        eu, us = (commit["phases"] for commit in each["commits"])
        assert us["train"] >= 0.9
        assert min(eu.values()) > 0
        assert sum(eu.values()) == pytest.approx(each["seconds"], abs=1e-4)
        assert each["bytes_flat"] == 5 * 2 * 1_000_000
    assert re.search("us holds the others up by .* mostly in train", job.command("status").ends(0))
    for topic in ("dashboard", "history"):
        port = job.environment["FEDRING_BROKER"].rsplit(":", 1)[1]
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", port, "-t", f"fedring/test/{topic}", "-C", "1"]
        schema.check(topic, json.loads(subprocess.check_output(command, timeout=60)))


def test_each_sites_shares_of_the_whole_run_are_in_the_page_the_report_and_the_terminal(browse, deploy):
    def script(trainer):
        for rnd in fedring.join({"w": np.zeros(250_000, np.float32)}).rounds():
            # The live timeline has only the last 24 rounds, so it no longer shows this one.
            time.sleep(2 if (trainer, rnd.number) == ("us/0", 1) else 0.01)
            rnd.samples = 1

    job = deploy({"eu": 2, "us": 1}, rounds=30)
    job.run(script)
    commits = [commit for each in job.events("round") for commit in each["commits"]]
    whole = sum(each["seconds"] for each in job.events("round"))
    expected = {
        realm: [
            100 * sum(commit["phases"][phase] for commit in commits if commit["realm"] == realm) / whole
            for phase in ("train", "download", "allreduce", "upload", "wait")
        ]
        for realm in ("eu", "us")
    }
    assert expected["us"][0] > expected["eu"][0]

    def check(rows):
        assert rows.keys() == expected.keys()
        for realm, cells in rows.items():
            assert [float(cell.removesuffix("%")) for cell in cells] == pytest.approx(expected[realm], abs=0.06)

    job.command("report", job.out).ends(0)
    for page in (browse(address_of(job.command("dashboard"))), browse((job.out / "report.html").as_uri())):
        expect(page.locator("#tiles dd").first).to_have_text("30 / 30")
        expect(page.locator("#share-rows th")).to_have_text(["eu", "us"])
        headings = ["Site", "Training", "Waiting for", "download", "ring", "upload", "other sites"]
        expect(page.locator("#shares thead th")).to_have_text(headings)
        check({realm: cells for realm, *cells in map(str.split, page.locator("#share-rows tr").all_inner_texts())})

    _, heading, rest = (
        job.command("status").ends(0).partition(" training  waiting for download    ring  upload  other sites")
    )
    assert heading
    check({realm: cells for *cells, realm in map(str.split, rest.splitlines()[1:3])})


def test_a_realm_that_is_always_too_late_is_named_too(deploy):
    def script(trainer):
        for rnd in fedring.join({"w": np.zeros(3)}).rounds():
            if trainer == "us/0":
                job.await_event("round", round=3)
            rnd.samples = 1

    job = deploy({"eu": 1, "us": 1}, rounds=3, aggregator={"target": 1})
    job.run(script)
    assert "us has missed 3 of the last 3 rounds" in job.command("status").ends(0)


def test_run_serves_the_page_until_a_browser_has_seen_the_end(browse, make_hub):
    hub = make_hub({"eu": 2})
    run = hub.start("fedring", "run", "job.json", "--out", "out", "--dashboard")
    page = browse(address_of(run))
    expect(page.locator("#state")).to_have_text("running")
    hub.run("fedring", "stop", "job.json", "--broker", re.search(r"mqtt://[^;]+", run.output())[0])
    assert "an operator stopped it" in run.ends(0)
    expect(page.locator("#state")).to_have_text(re.compile("done|offline"))


def test_the_server_refuses_what_is_not_for_it_and_goes_on(browse, deploy):
    job = deploy({"eu": 1})
    server = job.command("dashboard")
    url = address_of(server)
    address = ("127.0.0.1", urlsplit(url).port)
    idle = [socket.create_connection(address) for _ in range(200)]
    for garbage in (b"\0\xff\r\n\r\n", b"GET /" + 16_379 * b"a"):
        with socket.create_connection(address) as connection:
            connection.sendall(garbage)
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
    assert get(url, "/", Host="rebound.example")[0] == 403
    assert get(url, "/", "POST")[0] == 405
    assert get(url, "/../job.json")[0] == 404
    assert get(url, "/metrics?x", "HEAD", Host="localhost:1") == (200, "")
    assert "cannot listen" in job.command("dashboard", "--listen", urlsplit(url).netloc).ends(2)
    for connection in idle:
        connection.close()
    page = browse(url)
    server.terminate()
    server.ends(0)
    expect(page.locator("#state")).to_have_text("offline")


def test_a_report_says_what_it_cannot_read(browse, deploy):
    def script(_):
        for rnd in fedring.join({"w": np.zeros(3)}).rounds():
            rnd.samples = 1

    job = deploy({"eu": 1}, rounds=3)
    job.run(script)
    assert "must end in .html" in job.command("report", job.out, "--out", job.out / "events.jsonl").ends(2)
    assert "there is no such file" in job.command("report", job.folder).ends(2)
    log = job.folder / "events.jsonl"
    log.write_text("")
    assert "has no event" in job.command("report", job.folder).ends(2)
    log.write_text("rubbish\n" + (job.out / "events.jsonl").read_text()[:-9])
    assert "left out 2 lines" in job.command("report", job.folder).ends(0)
    page = browse((job.folder / "report.html").as_uri())
    expect(page.locator("#state")).to_have_text("unfinished")
    assert round_on(page) == 3
