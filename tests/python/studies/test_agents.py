"""`fedring site`: agents run the jobs that their policies allow, and nothing else."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import pytest
from safetensors.numpy import load_file

import schema
from deployment import wait_for
from federation import PROGRAM, children_of, is_alive
from frames import PROTOCOL

pytestmark = pytest.mark.cpu


def weights_of(hub, job):
    return load_file(hub.folder / f"out/{job}/model.safetensors")["w"].tolist()


def test_sites_run_two_jobs_at_once_and_queue_a_third_past_its_join_wait(federate):
    hub = federate({"a": 1, "b": 2}, max_jobs=2, max_trainers=2).start_agents()
    runs = [hub.start_job(f"job{lr}", params={"lr": lr, "hold": 2}) for lr in (1, 2)]
    for lr in (1, 2):
        hub.await_round(f"job{lr}", 1)
    runs.append(hub.start_job("job3", params={"lr": 3}, aggregator={"join_wait_s": 1}, abandon_timeout_s=3))
    wanted = {"programs": ["fit"], "running": ["job1", "job2"], "queued": ["job3"], "max_jobs": 2}
    wait_for(lambda: hub.sites() == {"a": wanted, "b": wanted}, "the third job to be queued")
    schema.check("agent", wanted)
    assert "site a: running job1, job2, and then job3" in hub.run(
        "fedring", "status", "job1.json", "--kit", "kits/viewer"
    )

    hub.release()
    for lr, run in enumerate(runs, 1):
        run.ends(0)
        assert weights_of(hub, f"job{lr}") == [3 * lr] * 2
        assert hub.events_of(f"job{lr}", "done")[0]["participation"] == {"a": 3, "b": 3}
    assert hub.audit("a", "accepted", job="job3")[0]["params"] == {"lr": 3}
    assert [each["trainer"] for each in hub.audit("b", "started", job="job3")] == ["b/0", "b/1"]
    hub.agents["b"].terminate()
    hub.agents["b"].ends(0)
    status = hub.run("fedring", "status", "job3.json", "--kit", "kits/viewer")
    assert "site a: waiting for work; it allows fit, 2 jobs at a time\nsite b: its agent is not heard" in status


def test_two_jobs_that_reach_the_sites_in_different_orders_do_not_wait_for_each_other(federate):
    hub = federate({"a": 1, "b": 1})
    first = hub.start_job("first")
    first.says("logs in")
    wait_for(lambda: "committers dial" in (hub.folder / "out/first/logs/aggregator.log").read_text(), "its aggregator")
    (aggregator,) = children_of(first)
    os.kill(aggregator, signal.SIGSTOP)
    hub.start_agent("a")
    second = hub.start_job("second")
    wait_for(lambda: hub.events_of("second", "join"), "site a to take the second job")
    os.kill(aggregator, signal.SIGCONT)
    wait_for(lambda: hub.events_of("first", "join"), "site a to give way to the older job")
    hub.start_agent("b")
    for name, run in {"first": first, "second": second}.items():
        run.ends(0)
        assert hub.events_of(name, "done")[0]["participation"] == {"a": 3, "b": 3}
    assert [each["job"] for each in hub.audit("a", "started")] == ["second", "first", "second"]


def test_two_begun_jobs_that_each_hold_a_site_do_not_wait_for_each_other(federate):
    hub = federate({"a": 1, "b": 1}).start_agents()
    first = hub.start_job("first", params={"hold": 2}, failure_timeout_s=2)
    hub.await_round("first", 1)
    (aggregator,) = children_of(first)
    os.kill(aggregator, signal.SIGSTOP)
    second = hub.start_job("second", params={"hold": 2}, failure_timeout_s=2)
    hub.await_round("second", 1)
    os.kill(aggregator, signal.SIGCONT)
    hub.agents["a"].kill()
    hub.agents["a"].wait()
    hub.start_agent("a")
    hub.release()
    for name, run in {"first": first, "second": second}.items():
        run.ends(0)
        assert weights_of(hub, name) == [3, 3]


def test_a_job_that_lacks_a_site_lets_others_use_the_rest(federate):
    hub = federate({"a": 1, "b": 1})
    hub.start_agent("a")
    both = hub.start_job("both", aggregator={"join_wait_s": 1}, failure_timeout_s=2)
    wait_for(lambda: hub.events_of("both", "join"), "site a to take the first job")
    one = hub.start_job("one", {"realms": {"a": 1}}, {"quorum": 1}, params={"hold": 2})
    both.says("its site is running other jobs, and has queued this one")
    hub.release()
    one.ends(0)
    hub.start_agent("b")
    both.ends(0)


def test_a_killed_agent_takes_along_what_its_programs_have_started(federate):
    wrapped = PROGRAM | {"command": ["bash", "-c", f"{sys.executable} train.py; echo ended"]}
    hub = federate({"a": 1}, programs={"fit": wrapped}).start_agents()
    hub.start_job("job", params={"hold": 2})
    hub.await_round("job", 1)
    (shell,) = hub.trainers_of("a", "job")
    (script,) = children_of(SimpleNamespace(pid=shell))
    hub.agents["a"].kill()
    wait_for(lambda: not is_alive(script), "the script to end")


def test_a_refusal_ends_the_job_with_the_site_and_the_cause(federate):
    rules = {
        "mode": {"enum": ["fast", 2]},
        "layers": {"type": "array", "items": {"type": "integer", "minimum": 1}, "maxItems": 2},
        "adam": {"type": "object", "properties": {"beta": {"type": "number"}}},
    }
    absent = {"command": ["./absent"]}
    hub = federate(
        {"a": 1}, programs={"fit": PROGRAM | {"params": PROGRAM["params"] | rules}, "absent": absent}, max_jobs=3
    )
    hub.start_agents()
    cases = [
        ({"trainer": {"program": "fitt"}}, 'its policy has no program "fitt"; did you mean "fit"?'),
        ({"trainer": {"realms": {"a": 2}}}, "the job wants 2 trainers there, and its policy has max_trainers 1"),
        ({"params": {"lr": 11}}, "params.lr is 11, and its policy takes at most 10"),
        ({"params": {"lr": "1; rm x"}}, 'params.lr is "1; rm x", and its policy takes the type number'),
        ({"params": {"path": "/etc"}}, 'its policy does not accept "path" in params'),
        ({"params": {"mode": "slow"}}, 'params.mode is "slow", and its policy takes one of "fast", 2'),
        ({"params": {"layers": [1, 0]}}, "params.layers[1] is 0, and its policy takes at least 1"),
        ({"params": {"layers": [1, 1, 1]}}, "params.layers is [1,1,1], and its policy takes at most 2 items"),
        ({"params": {"adam": {"beta": 1, "eps": 1}}}, 'its policy does not accept "eps" in params.adam'),
        ({"trainer": {"program": "absent"}}, "its program cannot be started"),
        ({"params": {"status": 2}}, "a/0 exited with status 2"),
        ({"params": {"status": 1}}, "a/0 exited with status 1"),
        ({"params": {"status": 0}}, "its trainers have ended before the job"),
    ]
    runs = [hub.start_job(f"job{number}", **changes) for number, (changes, _) in enumerate(cases)]
    for run, (_, cause) in zip(runs, cases, strict=True):
        assert f'site "a" takes no part: {cause}' in run.ends(1)
        assert "patient" not in run.output()
    assert len(hub.audit("a", "refused")) == 9
    assert [len(hub.audit("a", "started", job=f"job{number}")) for number in range(13)] == [0] * 9 + [1, 1, 4, 1]
    hub.start_job("job2", params={"lr": 10, "mode": 2, "layers": [4], "adam": {}}).ends(0)


def test_a_hub_that_forges_its_messages_cannot_make_a_site_run_anything_else(federate):
    hub = federate({"a": 1}).start_agents()
    touch = ["touch", str(hub.folder / "touched")]

    def with_role(**role):
        return {"roles": {"aggregator": {}, "trainer": {"realms": {"a": 1}, **role}}}

    forgeries = [
        with_role(command=touch),
        with_role(program="fit", command=touch),
        with_role(program="/usr/bin/touch"),
        with_role(program="fit", folder="/", environment={"LD_PRELOAD": "x"}),
        with_role() | {"model": {"name": "synthetic"}},
        {"data": {"train": "/etc/passwd"}},
        {"model": {"init": "/etc/passwd"}},
        {"broker": "mqtt://127.0.0.1:1"},
        {"training": {"epochs": 100}},
        {"params": {"command": touch}},
        {"name": "../../escaped"},
        {"name": "another"},
        {"federation": "others"},
    ]

    def publish(topic, **message):
        text = json.dumps({"protocol": PROTOCOL, **message})
        hub.run("mosquitto_pub", *hub.client_flags("aggregator"), "-q", 1, "-t", f"fedring/forged/{topic}", "-m", text)

    def offer(number, changes):
        own = {"incarnation": number, "run": number, "address": "127.0.0.1:1", "failure_timeout": 10**7}
        own |= {"type": "heartbeat", "settings": {}, "cause": "", "realm": "", "tls": True}
        publish("aggregator", **own, state="serving", offer={"federation": "hospitals", "state": "waiting"})
        config = {"aggregator": number, "run": number, "rounds": 1, "params": "{}", "training": "{}", "command_hash": 0}
        publish("inbox/a/0", type="run_config", **config, job_file=json.dumps(hub.job | {"name": "forged"} | changes))
        return lambda: publish("aggregator", **own, state="gone")

    for number, changes in enumerate(forgeries, 1):
        withdraw = offer(number, changes)
        wait_for(lambda number=number: hub.audit("a", "refused", run=number), f"the refusal of {changes}")
        withdraw()
    assert not hub.audit("a", "accepted")
    assert sorted(each.name for each in (hub.folder / "out/site-a").iterdir()) == ["agent.lock", "audit.jsonl"]

    offer(100, {"params": {"lr": 1}})
    wait_for(lambda: hub.audit("a", "started"), "an honest job, offered in the same way")
    assert hub.audit("a", "started")[0]["command"] == [sys.executable, "train.py"]
    config = {"aggregator": 100, "run": 100, "rounds": 1, "params": '{"lr":99}', "training": "{}", "command_hash": 0}
    wait_for(lambda: publish("inbox/a/0", type="run_config", **config) or hub.audit("a", "ended"), "the trainer")
    log = (hub.folder / "out/site-a/forged/100/logs/a_0.log").read_text()
    assert "not the one that this site has accepted: params.lr is 1 here and 99 there" in log
    assert not (hub.folder / "touched").exists()


def test_a_sites_kit_gets_no_further_in_one_job_than_in_another(federate):
    hub = federate({"a": 1, "b": 1}, max_jobs=2).start_agents()
    spy = hub.start("mosquitto_sub", *hub.client_flags("sites/a"), "-t", "#", "-F", "%t")
    uplink = {"uplink": {"pair": ["trainer", "aggregator"], "backend": "mqtt"}}
    own = hub.start_job("own", params={"lr": 1, "hold": 3}, channels=uplink)
    spy.says("fedring/own/aggregator")
    hub.start_job("other", {"realms": {"b": 1}}, {"quorum": 1}, params={"lr": 5}, channels=uplink).ends(0)
    hub.release()
    own.ends(0)
    assert (weights_of(hub, "own"), weights_of(hub, "other")) == ([3, 3], [15, 15])
    assert {topic for topic in spy.output().split() if "/other/" in topic} <= {
        "fedring/other/aggregator",
        "fedring/other/ending",
    }
    assert not [topic for topic in spy.output().split() if "/b" in topic]
    assert not hub.audit("a", "accepted", job="other")


def test_an_agent_restarts_a_process_group_as_one_and_ends_what_outstays_its_job(federate):
    hub = federate({"a": 2}, max_trainers=2, exit_wait_s=0.1).start_agents()
    run = hub.start_job("job", {"process_group": True}, params={"hold": 2, "linger": 1000})
    hub.await_round("job", 1)
    before = hub.trainers_of("a", "job")
    os.kill(before[1], signal.SIGKILL)
    wait_for(lambda: len(hub.audit("a", "started")) == 4, "both ranks to start again")
    assert not any(map(is_alive, before))
    wait_for(lambda: len(hub.events_of("job", "join")) == 4, "both ranks to join again")
    hub.release()
    run.ends(0)
    assert {each["metrics"]["world"] for each in hub.events_of("job", "round")} == {2}
    wait_for(lambda: len(hub.audit("a", "ended", cause="it was killed by signal 15 (Terminated)")) == 2, "their end")


def test_the_next_run_of_a_job_waits_for_the_work_after_the_last_runs_loop(federate):
    hub = federate({"a": 1}).start_agents()
    hub.start_job("job", params={"hold": -1}).ends(0)
    (hub.folder / "out/job").rename(hub.folder / "out/first")
    second = hub.start_job("job", params={"lr": 2}, aggregator={"join_wait_s": 1})
    second.says("has queued this one")
    hub.release()
    second.ends(0)
    assert weights_of(hub, "job") == [6, 6]
    assert hub.audit("a", "ended")[0]["cause"] == "it exited with status 0"


def test_a_wrong_policy_or_kit_is_refused_at_the_start(federate):
    hub = federate({"a": 1}).start_agents()
    assert "another agent is using this folder" in hub.run(
        "fedring", "site", "site-a.json", "--kit", "kits/sites/a", status=2
    )
    assert "one of those in sites/" in hub.run("fedring", "site", "site-a.json", "--kit", "kits/viewer", status=2)
    assert "pass --kits" in hub.run("fedring", "run", "job.json", status=2)
    program = {"command": "python train.py", "folder": "absent", "params": {"lr": {"type": "float"}, "n": {"max": 1}}}
    (hub.folder / "bad.json").write_text(json.dumps({"version": 1, "max_job": 2, "programs": {"fit": program}}))
    problems = hub.run("fedring", "site", "bad.json", "--kit", "kits/sites/a", status=2)
    for words in ('did you mean "max_jobs"', "as a list", "there is no folder", '"float" is not', "params.n.type"):
        assert words in problems
