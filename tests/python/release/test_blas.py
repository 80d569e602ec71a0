"""The built-in model's BLAS kernels, on an emulated processor that OpenBLAS has never heard of."""

import platform
import re

import pytest

from deployment import BUILD, Process

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only there does OpenBLAS go by the model")


@pytest.mark.parametrize(
    ("processor", "setting", "kernels"),
    [
        ("Haswell,family=6,model=254", {}, "Haswell"),
        ("Haswell,family=6,model=254", {"OPENBLAS_CORETYPE": "Nehalem"}, "Nehalem"),
        ("Nehalem", {}, "Nehalem"),
    ],
)
def test_the_kernels_are_the_fastest_that_the_features_allow_or_the_users(tmp_path, processor, setting, kernels):
    command = ["qemu-x86_64", "-cpu", processor, BUILD / "bin/fedring-trainer", "--help"]
    output = Process(command, tmp_path / "log", {"OPENBLAS_VERBOSE": "2", **setting}).ends(0)
    assert re.findall(r"Core: (\w+)", output)[-1] == kernels
    assert output.count("--realm") == 1
