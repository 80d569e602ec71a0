"""Builds the wheel that needs nothing else, into dist/. scripts/package runs this, and names a folder for downloads.

The libraries are Debian 12's. OpenSSL and OpenBLAS are linked statically and export nothing. auditwheel copies the
others in under names of their own. The C++ runtime is the one that the process has, so there is never a second one.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[1]
BUILD = SOURCE / "build-wheel"
PLATFORM = "manylinux_2_34_x86_64"

MOSQUITTO = "mosquitto=2.0.20"
# A driver runs machine code from every toolkit of its own major version or an earlier one.
CUDA = [
    f"cuda-{part}=12.9"
    for part in (
        *("nvcc-tools", "nvvm-tools", "nvvm-impl"),
        *("cccl_linux-64", "crt-dev_linux-64", "cudart-dev_linux-64", "nvcc-dev_linux-64"),
    )
]
NCCL = "nvidia-nccl-cu12==2.19.3"  # The oldest that fedring accepts, so that the code can use nothing later.
PYTHONS = ["3.10", "3.11", "3.12"]  # As in python_modules.cmake.

# By the name that their makers use. Each is compiled into the wheel, or copied into it.
DEBIAN_PACKAGES = {
    "Boost": "libboost1.81-dev",
    "Chart.js": "libjs-chart.js",
    "CLI11": "libcli11-dev",
    "fmt": "libfmt-dev",
    "Highway": "libhwy-dev",
    "nlohmann-json": "nlohmann-json3-dev",
    "OpenBLAS": "libopenblas-dev",
    "OpenSSL": "libssl3",
    "Paho-MQTT-C": "libpaho-mqtt-dev",
    "utf8proc": "libutf8proc-dev",
    "utfcpp": "libutfcpp-dev",
    "xxHash": "libxxhash-dev",
}


class Component(NamedTuple):
    name: str
    version: str
    origin: str
    license_texts: list[str]


def run(*command: str | Path) -> None:
    if status := subprocess.call(command):
        sys.exit(f"{' '.join(map(str, command[:4]))} ... ended with status {status}")


def from_conda_forge(downloads: Path, *packages: str) -> Path:
    """Returns a folder with those packages and none of their dependencies."""
    folder = downloads / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        flags = ["--quiet", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", *flags, "--root-prefix", downloads / "mamba", "--prefix", folder, *packages)
        (folder / "complete").touch()
    return folder


def cuda_toolkit(downloads: Path) -> Path:
    folder = from_conda_forge(downloads, *CUDA)
    if not (link := folder / "targets/x86_64-linux/nvvm").exists():
        link.symlink_to(folder / "nvvm")  # The package that makes this link would bring a C++ compiler too.
    return folder


def nccl_headers(downloads: Path) -> Path:
    folder = downloads / NCCL.replace("==", "-")
    if not (folder / "nccl.h").exists():
        with tempfile.TemporaryDirectory() as scratch:
            run(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch, NCCL)
            (wheel,) = Path(scratch).iterdir()
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "nccl.h").write_bytes(zipfile.Path(wheel, "nvidia/nccl/include/nccl.h").read_bytes())
    return folder


def debian_component(name: str, package: str) -> Component:
    version = subprocess.check_output(["dpkg-query", "--show", "--showformat=${Version}", package], text=True)
    notice = Path("/usr/share/doc", package, "copyright")
    cited = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text())))
    files = [notice, *filter(Path.exists, map(Path, cited))]
    return Component(name, version, f"Debian 12, `{package}`", [each.read_text() for each in files])


def mosquitto_component(folder: Path) -> Component:
    (record,) = (json.loads(file.read_text()) for file in folder.glob("conda-meta/mosquitto-*.json"))
    texts = [each.read_text() for each in sorted(Path(record["extracted_package_dir"], "info/licenses").iterdir())]
    return Component("Mosquitto", record["version"], "conda-forge; its source is at mosquitto.org", texts)


def nanobind_components() -> list[Component]:
    nanobind = metadata.distribution("nanobind")
    files = {file.name: Path(file.locate()) for file in nanobind.files or []}
    robin_map = files["robin_growth_policy.h"].read_text()
    version = ".".join(re.findall(r"#define TSL_RH_VERSION_\w+ (\d+)", robin_map))
    return [
        Component("nanobind", nanobind.version, "PyPI", [files["LICENSE"].read_text()]),
        Component("robin-map", version, "nanobind", [robin_map[: robin_map.index("*/") + 2]]),
    ]


def write_licenses(components: list[Component], folder: Path) -> None:
    rows = ["| name | version | from |", "|---|---|---|"]
    for each in sorted(components, key=lambda each: each.name.lower()):
        if not each.license_texts:
            sys.exit(f"{each.name} has no licence file")
        (folder / f"{each.name}.txt").write_text("\n\n".join(each.license_texts))
        rows.append(f"| [{each.name}]({each.name}.txt) | {each.version} | {each.origin} |")
    (folder / "README.md").write_text("\n".join(["# Other projects in this wheel", "", *rows, ""]))


def fill_bundle(downloads: Path) -> Path:
    """Returns the folder that CMake knows as FEDRING_BUNDLE."""
    bundle = BUILD / "bundle"
    shutil.rmtree(bundle, ignore_errors=True)
    for name in ("bin", "include", "licenses"):
        (bundle / name).mkdir(parents=True)
    for version in PYTHONS:
        headers = f"include/python{version}"
        (bundle / headers).symlink_to(from_conda_forge(downloads, f"python={version}") / headers)
    mosquitto = from_conda_forge(downloads, MOSQUITTO)
    shutil.copy(mosquitto / "sbin/mosquitto", bundle / "bin")
    run("patchelf", "--remove-rpath", bundle / "bin/mosquitto")
    components = [debian_component(*each) for each in DEBIAN_PACKAGES.items()]
    write_licenses([*components, mosquitto_component(mosquitto), *nanobind_components()], bundle / "licenses")
    return bundle


def build(downloads: Path) -> None:
    cuda = cuda_toolkit(downloads)
    settings = {
        "build-dir": BUILD,
        "wheel.py-api": "cp310",
        "cmake.define.CMAKE_CXX_COMPILER": "c++",  # With the tests' compiler and flags, ccache has most objects.
        "cmake.define.FEDRING_WERROR": "ON",
        "cmake.define.FEDRING_BUNDLE": fill_bundle(downloads),
        "cmake.define.FEDRING_NVCC": cuda / "bin/nvcc",
        "cmake.define.FEDRING_CUDA_HEADERS": cuda / "targets/x86_64-linux/include",
        "cmake.define.FEDRING_NCCL_HEADERS": nccl_headers(downloads),
    }
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--no-deps", "--no-build-isolation", *(f"--config-settings={k}={v}" for k, v in settings.items())]
        run(sys.executable, "-m", "pip", "wheel", *flags, "--wheel-dir", scratch, SOURCE)
        for older in SOURCE.glob("dist/fedring-*.whl"):
            older.unlink()
        (wheel,) = Path(scratch).iterdir()
        run("auditwheel", "repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", SOURCE / "dist", wheel)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
