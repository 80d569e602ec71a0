"""Each package, installed outside the checkout, runs a hybrid job from an empty folder."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from deployment import BUILD, SOURCE, read_events

pytestmark = pytest.mark.xdist_group("packages")  # They share the builds.

# With the compiler, the folder's depth and the flags of the main build, ccache has the objects.
AS_THE_MAIN_BUILD = [
    f"--config-settings={each}"
    for each in ("build-dir=build-wheel", "cmake.define.CMAKE_CXX_COMPILER=c++", "cmake.define.FEDRING_WERROR=ON")
]


def run(*command, status=0, cwd=None, **environment):
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def runs_the_starter(programs, folder, **environment):
    folder.mkdir()
    for name in ("fedring-aggregator", "fedring-trainer"):
        assert name in run(programs / name, "--help")
    run(programs / "fedring", "init", cwd=folder, **environment)
    assert "the model is" in run(programs / "fedring", "run", "job.json", cwd=folder, **environment)
    assert [len(each["trainers"]) for each in read_events(folder / "out/starter", "round")[-1]["commits"]] == [2, 2]
    assert read_events(folder / "out/starter", "eval")[-1]["metrics"]["accuracy"] > 0.9


def installed(folder, *arguments):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *arguments)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, whether or not they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={SOURCE}", "-c", "user.name=test", "-c", "user.email=test"]
    run("git", "init", folder)
    run(*git, "add", "--all")
    run(*git, "commit", "--message", "test")
    run("git", "reset", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, *AS_THE_MAIN_BUILD, repository)
    return installed(folder / "venv", *folder.glob("fedring-*.whl"))


@pytest.fixture(scope="module")
def from_deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (deb,) = folder.glob("fedring_*.deb")
    assert re.search(
        "python3-numpy.*libpaho-mqttpp3|libpaho-mqttpp3.*python3-numpy", run("dpkg-deb", "-f", deb, "Depends")
    )
    run("dpkg-deb", "--extract", deb, folder)
    return folder / "usr"


def test_the_wheel(from_wheel, tmp_path):
    runs_the_starter(from_wheel, tmp_path / "empty")
    (package,) = from_wheel.parent.glob("lib/*/site-packages/fedring")
    assert (package / "py.typed").exists()
    assert not (package.parent / "torch").exists()
    assert run(from_wheel / "python", "-c", "import importlib.metadata as m; print(m.version('fedring'))") in run(
        from_wheel / "fedring", "--version"
    )


def test_pip_from_git(repository, tmp_path):
    runs_the_starter(installed(tmp_path / "venv", *AS_THE_MAIN_BUILD, f"git+file://{repository}"), tmp_path / "empty")


def test_the_deb(from_deb, tmp_path):
    runs_the_starter(
        from_deb / "bin", tmp_path / "empty", PATH="/usr/bin", PYTHONPATH=f"{from_deb}/lib/python3/dist-packages"
    )


def test_the_cpp_example_builds_against_the_installed_library(from_deb, tmp_path):
    example = shutil.copytree(from_deb / "share/doc/fedring/examples/cpp", tmp_path / "example")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={from_deb}", cwd=example)
    run("cmake", "--build", "build", cwd=example)
    run(from_deb / "bin/fedring", "run", "job.json", cwd=example)
    assert "y = 2 x + 1\n" in (example / "out/fit-line/logs/us_1.log").read_text()

    for header in (from_deb / "include/fedring").iterdir():
        assert all(
            re.fullmatch(r'<\w+>|"fedring/\w+\.hpp"', each) for each in re.findall("#include (.*)", header.read_text())
        )


def test_a_missing_library_is_named_with_its_package(from_wheel, tmp_path):
    (package,) = from_wheel.parent.glob("lib/*/site-packages/fedring")
    copy = shutil.copytree(package, tmp_path / "fedring")
    for binary in [copy / "bin/fedring", *copy.glob("_core*.so")]:
        binary.write_bytes(binary.read_bytes().replace(b"libfmt.so.9\0", b"libfmt.so.X\0"))
    advice = "fedring needs libfmt.so.X, which this system lacks; on Debian 12: sudo apt-get install libfmt9"
    assert run(from_wheel / "fedring", "init", status=1, cwd=tmp_path, PYTHONPATH=str(tmp_path)) == advice + "\n"
    assert advice in run(from_wheel / "python", "-c", "import fedring; fedring.join({})", status=1, cwd=tmp_path)


def test_missing_headers_are_named_with_their_packages(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "PahoMqttCpp")]
    output = run("cmake", "-S", SOURCE, "-B", tmp_path, *hidden, status=1)
    assert "sudo apt-get install libhwy-dev libpaho-mqttpp-dev" in output
