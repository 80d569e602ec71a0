"""Each package, installed outside the checkout, runs a hybrid job from an empty folder."""

import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from deployment import BUILD, SOURCE, read_events

pytestmark = pytest.mark.xdist_group("packages")  # These tests share their builds.

# With the compiler, the folder's depth and the flags of the main build, ccache has the objects.
AS_THE_MAIN_BUILD = [
    f"--config-settings={each}"
    for each in ("build-dir=build-wheel", "cmake.define.CMAKE_CXX_COMPILER=c++", "cmake.define.FEDRING_WERROR=ON")
]


def run(*command, status=0, cwd=None, **environment):
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def runs_the_starter(programs, folder, *flags, **environment):
    folder.mkdir()
    for name in ("fedring-aggregator", "fedring-trainer"):
        assert name in run(programs / name, "--help")
    run(programs / "fedring", "init", cwd=folder, **environment)
    assert "the model is" in run(programs / "fedring", "run", "job.json", *flags, cwd=folder, **environment)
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
def wheel(repository):
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm" or not shutil.which("micromamba"):
        pytest.skip("the wheel is built on Debian 12, with micromamba")
    run(repository / "scripts/package", "wheel", "gpu-suite")
    (file,) = repository.glob("dist/*.whl")
    return file


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return installed(tmp_path_factory.mktemp("wheel") / "venv", wheel)


@pytest.fixture(scope="module")
def package(from_wheel):
    (folder,) = from_wheel.parent.glob("lib/*/site-packages/fedring")
    return folder


@pytest.fixture(scope="module")
def from_deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (deb,) = folder.glob("fedring_*.deb")
    assert {"python3-numpy", "libpaho-mqtt1.3"} <= set(re.split("[ ,\n]", run("dpkg-deb", "-f", deb, "Depends")))
    run("dpkg-deb", "--extract", deb, folder)
    return folder / "usr"


def test_the_wheel_is_small_and_portable_and_lists_what_it_holds(wheel, package):
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_34_x86_64.whl")
    assert '"manylinux_2_34_x86_64"' in run(sys.executable, "-m", "auditwheel", "show", wheel)
    assert wheel.stat().st_size <= 40e6
    (metadata,) = package.parent.glob("fedring-*.dist-info/METADATA")
    assert re.search(r"Requires-Dist: torch\b.*extra == .torch.", metadata.read_text())
    listed = dict(re.findall(r"\| \[.*\]\((.*)\.txt\) \| (\d\S*)", (package / "licenses/README.md").read_text()))
    assert all((package / f"licenses/{name}.txt").stat().st_size > 500 for name in listed)
    assert f"version {listed['Mosquitto']}" in run(package / "bin/mosquitto", "-h", status=3)
    makers = {"crypto": "OpenSSL", "ssl": "OpenSSL", "hwy": "Highway", "paho": "Paho-MQTT-C", "xxhash": "xxHash"}
    copied = {re.match("lib([a-z0-9]+)", each.name)[1] for each in package.with_suffix(".libs").iterdir()}
    assert {makers.get(each, each) for each in copied} <= listed.keys()


def test_the_wheel_runs_a_secured_job_on_its_own_broker(from_wheel, package, tmp_path):
    runs_the_starter(from_wheel, tmp_path / "empty", "--secure")
    (log,) = tmp_path.rglob("mosquitto.log")
    assert re.search(r"mosquitto version \S+", log.read_text())[0] in run(package / "bin/mosquitto", "-h", status=3)
    assert (package / "py.typed").exists()
    assert not (package.parent / "torch").exists()
    assert run(from_wheel / "python", "-c", "import importlib.metadata as m; print(m.version('fedring'))") in run(
        from_wheel / "fedring", "--version"
    )


def test_workers_get_the_python_of_an_environment_that_is_not_virtual_and_not_on_the_path(package, tmp_path):
    command = [os.path.realpath(sys.executable), "-c", "import _fedring_commands; _fedring_commands.fedring()"]
    as_in_conda = {"PATH": str(tmp_path), "PYTHONPATH": str(package.parent)}
    run(*command, "init", cwd=tmp_path, **as_in_conda)
    assert "the model is" in run(*command, "run", "job.json", cwd=tmp_path, **as_in_conda)


@pytest.mark.parametrize("command", ["fedring", "fedring-aggregator", "fedring-trainer"])
def test_a_command_imports_neither_the_package_nor_numpy(from_wheel, command):
    imported = re.findall(r"\| +(\w+)", run(from_wheel / command, "--help", PYTHONPROFILEIMPORTTIME="1"))
    assert "_fedring_commands" in imported
    assert not {"fedring", "numpy", "torch"} & set(imported)


def test_the_wheel_shares_a_process_with_pythons_and_pytorchs_libraries_in_either_order(from_wheel, package, tmp_path):
    exported = run("nm", "--dynamic", "--defined-only", "--demangle", package / "lib/libfedring.so")
    assert all("fedring::" in line for line in exported.splitlines())
    assert not re.search("lib(ssl|crypto|openblas)", run("ldd", *package.glob("_core*.so")))

    run(from_wheel / "fedring", "init", "--torch", cwd=tmp_path)
    first = """
import importlib, os
order = ["fedring._core", "ssl", "numpy", "torch"]
for name in order if os.environ["FEDRING_INDEX"] == "0" else reversed(order):
    importlib.import_module(name)
import fedring, hashlib, ssl
assert fedring.__file__.startswith(os.environ["PYTHONPATH"])
assert ssl.create_default_context() and hashlib.sha256().hexdigest().startswith("e3b0c442")
"""
    (tmp_path / "train.py").write_text(first + (tmp_path / "train.py").read_text())
    site = shutil.copytree(
        package.parent, tmp_path / "site", ignore=shutil.ignore_patterns("numpy*", "pip*", "setupt*")
    )
    with_pytorch = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin", "PYTHONPATH": str(site)}
    run(site / "fedring/bin/fedring", "run", "job.json", "--secure", cwd=tmp_path, **with_pytorch)
    assert read_events(tmp_path / "out/starter", "eval")[-1]["metrics"]["accuracy"] > 0.9


@pytest.mark.usefixtures("wheel")
def test_the_gpu_suite_runs_from_its_archive_on_the_double(repository, tmp_path):
    if not (BUILD / "bin/gpu-double").exists():
        pytest.skip("the double is built only where the CUDA toolkit is")
    assert (repository / "dist/gpu-suite.tar.gz").stat().st_size < 60e6

    def suite(*arguments, status=0, **environment):
        script = repository / "scripts/gpu-suite"
        return run(script, *arguments, status=status, cwd=tmp_path, PYTHON=sys.executable, **environment)

    def results():
        return json.loads((tmp_path / "gpu-results.json").read_text())["parts"]

    assert "finds no GPU" in suite(status=2)
    suite("--double", BUILD / "bin/gpu-double", "step", "doctor", "masters")
    suite("--double", tmp_path, "check", status=1)
    assert [each["result"] for each in results().values()] == ["passed", "passed", "passed", "failed"]
    assert results()["step"]["figures"]["mib_for_each_rank"].keys() == {"parameters", "fedring", "DDP"}
    assert results()["step"]["figures"]["times_as_fast_as_ddp"] > 0
    assert results()["masters"]["figures"]["passed"] > 10


def test_every_test_that_the_gpu_suite_names_exists():
    parts = runpy.run_path(SOURCE / "tests/gpu_suite/parts.py")["PARTS"].values()
    names = [f"tests/python/{name}" for part in parts for name in getattr(part, "selection", [])]
    assert " tests collected" in run(sys.executable, "-m", "pytest", "--collect-only", "--quiet", *names, cwd=SOURCE)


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


def test_missing_headers_are_named_with_their_packages(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    output = run("cmake", "-S", SOURCE, "-B", tmp_path, *hidden, status=1)
    assert "sudo apt-get install libfmt-dev libhwy-dev" in output
