"""Each random combination of settings is refused, or outlives a kill and equals its reference."""

import json
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from combinations import LAYERS, MIDDLE, ROUNDS, Combination, realm_of
from combined_reference import Reference
from deployment import BUILD, job_of, trainers_in
from groups import start_group, start_groups

pytestmark = pytest.mark.cpu

SEEDS_THAT_KILL_A_RANK = [177, 206]  # With DDP and with FSDP2. The first few seeds kill no rank.


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize(
            "seed", sorted({*range(metafunc.config.getoption("combinations")), *SEEDS_THAT_KILL_A_RANK})
        )


def weights_in(file):
    tensors = load_file(file)
    return np.concatenate([tensors[f"layers.{each}"] for each in range(LAYERS)])


def kill_and_restart(job, case, trainers):
    """Return the trainers that were started again. They may come too late for the job."""
    kind, *shard = case.victim.split()
    if kind == "broker":
        job.restart_broker()
    elif kind == "middle":
        job.restart_middle(MIDDLE)
    elif kind == "shard":
        job.restart_shard(int(*shard))
    elif case.victim_kills_itself:
        trainers.pop(case.victim).wait()
    elif case.has_process_groups:
        trainers[case.victim].kill()
        assert {trainers.pop(each).wait() for each in case.dead} <= {-signal.SIGKILL, 1}
        return start_group(job, realm_of(case.victim), len(case.dead), case.script_for(job)).values()
    else:
        trainers.pop(case.victim).kill()
        return [job.start(case.victim, case.script_for(job))]
    return []


def assert_the_right_trainers_count(case, job):
    most = case.get("aggregator.target") or case.get("aggregator.select", {}).get("count")
    lost = {*case.dead, *case.cut_off}
    # A death may withdraw the weights that a step's batches began on, and may cost a secure round its one sum.
    may_lose_a_round = case.is_steps or case.get("privacy.secure_aggregation")
    rounds = job.events("round")
    assert [each["round"] for each in rounds] == list(range(1, ROUNDS + 1))
    assert sum("note" in each for each in rounds) <= bool(may_lose_a_round)
    if most:
        counts = [sum(commit["samples"] > 0 for commit in each["commits"]) for each in rounds]
        assert max(counts) <= most
        assert sum(count < most - bool(lost) for count in counts) <= bool(may_lose_a_round)
    else:
        # The rounds before the kill stand, unless a death at the hub has the job run them again.
        before = rounds[: case.moment[0] - 1] if case.dead and not case.is_steps else []
        assert all(set(trainers_in(each)) == set(job.ids) for each in before)
        assert sum(not set(job.ids) - lost <= set(trainers_in(each)) for each in rounds) <= bool(may_lose_a_round)


def validate(case, folder):
    (folder / "job.json").write_text(json.dumps(job_of(**case.settings), indent=2))
    return subprocess.run([BUILD / "bin/fedring", "validate", folder / "job.json"], capture_output=True, text=True)


def test_most_combinations_are_valid(tmp_path):
    assert sum(validate(Combination.draw(seed), tmp_path).returncode == 0 for seed in range(1000)) > 500


def test_the_chosen_seeds_still_kill_a_rank_of_each_kind():
    cases = map(Combination.draw, SEEDS_THAT_KILL_A_RANK)
    assert [(len(each.dead), each.is_sharded) for each in cases] == [(2, False), (2, True)]


def test_a_combination_is_refused_or_equals_its_reference(deploy, deploy_securely, tmp_path, seed, record_property):
    case = Combination.draw(seed)
    print(case)
    verdict = validate(case, tmp_path)
    record_property("refusal", verdict.stderr)
    if verdict.returncode != 0:
        assert verdict.returncode == 2
        assert "job.json:" in verdict.stderr
        assert "unknown key" not in verdict.stderr
        return

    job = deploy_securely(**{"privacy": None} | case.settings) if case.has_tls else deploy(**case.settings)
    script = case.script_for(job)
    trainers = start_groups(job, script) if case.has_process_groups else job.start_all(script)
    job.await_mark("due")
    restarted = kill_and_restart(job, case, trainers)
    job.mark("killed")
    final = job.finish(trainers)

    assert all(not each.wait() or each.error() == "SystemExit: 0" for each in restarted)
    assert_the_right_trainers_count(case, job)
    expected = Reference(case).models_after(job.events("round"))
    is_rounded = "bf16" in (case.get("uplink.compression"), case.get("ring.compression"))
    tolerance = (2e-2 if is_rounded else 2e-4) * np.abs(expected[-1]).max()
    assert np.abs(weights_in(job.model_file) - expected[-1]).max() <= tolerance
    for trainer, weights in final.items():
        if trainer not in case.cut_off:
            assert np.array_equal(weights, weights_in(job.model_file)), trainer
    if case.get("aggregator.best"):
        best = expected[job.events("done")[-1]["best_round"]]
        assert np.abs(weights_in(job.out / "best.safetensors") - best).max() <= tolerance
