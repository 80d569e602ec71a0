"""`fedring plan --link`, as a process. The unit tests of orchestrator/planning have the arithmetic's corners."""

import json
import re
import subprocess

import pytest

from deployment import BUILD

pytestmark = pytest.mark.cpu

# The link moves 10 MB/s after its overhead, so the model's 409.6 MB take 40.96 s. A round trains for 50 s.
EXAMPLE = {"link": "88Mbit", "step_time": "0.5s", "model": "102.4M"}


def plan(*arguments, status=0, **changes):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (EXAMPLE | changes).items() if value is not None]
    done = subprocess.run(
        [BUILD / "bin/fedring", "plan", *arguments, *flags], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def setting_in(output):
    return json.loads(re.search(r"^  (\{.*)", output, re.MULTILINE)[1])


def test_the_table_has_each_compression_and_streaming_is_recommended():
    output = plan()
    rows = {name: rest for name, *rest in (line.split() for line in output.splitlines() if "%  " in line)}
    assert {name: row[:2] for name, row in rows.items()} == {
        "none": ["54.8%", "100.0%"],  # 50 / 91.16
        "bf16": ["70.7%", "100.0%"],  # 50 / 70.68
        "int8": ["82.5%", "100.0%"],  # 50 / 60.6
        "int4": ["90.1%", "100.0%"],  # 50 / 55.48
        "topk": ["96.5%", "100.0%"],  # 50 / 51.81
    }
    assert rows["int8"][2:] == ["8", "4"]
    # An eighth of the model takes 5.32 s, which 11 steps cover.
    streaming = {"steps": 100, "fragments": 8, "delay": 11, "mix": 0.5}
    assert setting_in(output) == {"compression": "none", "streaming": streaming}
    assert "delays of up to about 10 steps" in output


def test_a_fast_link_needs_no_streaming_and_a_short_delay_no_warning():
    assert setting_in(plan(link="10Gbit")) == {"compression": "none"}
    output = plan(link="880Mbit")  # An eighth of the model takes 0.712 s, or 1.7 steps with the margin.
    assert setting_in(output)["streaming"]["delay"] == 2
    assert "Published" not in output


def test_a_slow_link_is_told_how_many_steps_a_round_needs():
    output = plan(steps=2)
    assert "No setting reaches 95% with 2 steps" in output
    assert "  none  84 steps\n" in output
    assert setting_in(output)["compression"] == "topk"
    assert "topk  over 1000000 steps" in plan(link="1kbit", model="7B")


@pytest.mark.parametrize(
    "changes",
    [
        *({"link": each} for each in ("88Mbit/s", "88 Mbps", "88Mb/s", "88mbit", "0.088Gbit/s", "11MB/s")),
        *({"step_time": each} for each in ("500ms", "0.5", ".5s")),
        *({"model": each} for each in ("0.1024B", "1.024e8", "102400000", "409.6MB", "390.625MiB")),
        {"round_trip": "0.1", "steps": 100, "dtype": "fp32"},
    ],
    ids=str,
)
def test_other_spellings_mean_the_same(changes):
    assert plan(**changes) == plan()


def test_the_type_relates_bytes_to_parameters():
    assert "7 billion parameters of 4 bytes, 28.0 GB" in plan(model="28GB")
    assert "14 billion parameters of 2 bytes, 28.0 GB" in plan(model="28GB", dtype="bf16")
    assert "7 billion parameters of 2 bytes, 14.0 GB" in plan(model="7B", dtype="fp16")


@pytest.mark.parametrize(
    ("name", "values", "advice"),
    [
        ("link", ["100", "100M", "100Mb", "100MB", "100mbps", "Mbit", "0Mbit", "-1Mbit", "100/s"], "bits from bytes"),
        ("step_time", ["0", "5m", "nan", "1e999", "fast"], "such as 0.5s"),
        ("round_trip", ["100", "-1ms"], "a bare number is seconds"),
        ("model", ["7G", "28Gb", "B", "0", "inf", "7,000"], "a count of parameters"),
        ("steps", ["0", "-1", "1.5"], "see --help"),
        ("dtype", ["int8"], "fp32"),
    ],
)
def test_a_bad_or_ambiguous_value_is_refused_with_advice(name, values, advice):
    for value in values:
        error = plan(status=2, **{name: value})
        assert f"--{name.replace('_', '-')}" in error
        assert advice in error


def test_the_flags_need_each_other_and_take_no_job():
    assert "requires --model" in plan(status=2, model=None)
    assert "requires --link" in plan(status=2, link=None)
    assert "excludes" in plan("job.json", status=2)
    assert "excludes" in plan("--json", status=2)
    assert "job is required" in plan(status=2, link=None, step_time=None, model=None)
