"""What the aggregator's copy of the job decides for the scripts."""

import json

import numpy as np
import pytest

import fedring

pytestmark = pytest.mark.cpu

PARAMS = {"lr": 0.5, "count": 2**62 + 1, "whole": 1.0, "text": '$(x) "é"\n', "nested": {"list": [None, True, []]}}


def reading(read, job_file=None):
    def script(_):
        run = fedring.join({"w": np.zeros(1)}, job=job_file)
        value = read(run)
        for rnd in run.rounds():
            rnd.samples = 1
        return value

    return script


def copy_of(job, **changes):
    (job.folder / "site.json").write_text(json.dumps(job.job | changes))
    return job.folder / "site.json"


def test_params_reach_a_script_unchanged_before_it_has_a_model_and_are_recorded(deploy):
    def script(trainer):
        return fedring.params(), reading(lambda run: (run.params, run.training))(trainer)

    training = {"epochs": 5, "optimizer": {"name": "sgd", "lr": 0.5}}
    job = deploy({"a": 2}, params=PARAMS, training=training)
    for result in job.run(script).values():
        assert repr(result) == repr((PARAMS, (PARAMS, training)))
    assert job.events("start")[0]["params"] == PARAMS
    assert not job.warnings("has not read")


def test_a_site_whose_copy_differs_gets_the_hubs_values_and_the_hub_is_told(deploy):
    job = deploy({"a": 1}, rounds=3, params={"lr": 0.5})
    roles = job.job["roles"] | {"trainer": {"realms": {"a": 1}, "command": ["unused", "0.01"]}}
    stale = copy_of(job, rounds=1, params={"lr": 0.01}, roles=roles)
    assert job.run(reading(lambda run: (run.params, run.total_rounds), stale)) == {"a/0": ({"lr": 0.5}, 3)}
    assert job.warnings("params.lr is 0.01 here and 0.5 there") == [("a/0", 1)]
    assert job.warnings("its command differs") == [("a/0", 1)]


def test_values_that_no_script_reads_get_a_warning(deploy):
    job = deploy({"a": 1}, params={"lr": 0.5}, training={"epochs": 5}, data={"train": "unread.csv"})
    job.run(reading(lambda run: None))
    assert job.warnings("loads and splits its own data") == [("a/0", 1)]
    assert job.warnings("from run.params") == job.warnings("from run.training") == [("a/0", 1)]


def test_a_resume_with_other_params_is_refused(deploy):
    job = deploy({"a": 1}, params={"lr": 0.5})
    job.run(reading(lambda run: run.params))
    job.job |= {"rounds": 4, "params": {"lr": 0.1}}
    job.start_aggregator()
    assert job.aggregator.wait() == 2
    assert len(job.events("round")) == 2


def test_a_script_that_has_read_one_runs_params_does_not_train_in_another(deploy):
    def read(run):
        job.mark(f"read {run.params['lr']}")
        job.await_mark("changed")

    job = deploy({"a": 1}, params={"lr": 0.5})
    trainer = job.start("a/0", reading(read))
    job.await_mark("read 0.5")
    job.job["params"] = {"lr": 0.1}
    job.restart_aggregator()
    job.mark("changed")
    assert "params.lr is 0.5 here and 0.1 there" in trainer.error()
    assert not job.events("round")
