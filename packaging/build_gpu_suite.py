"""Packs dist/gpu-suite.tar.gz. It is laid out like a checkout, with the wheel of dist/ in place of a build."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
COPIED = ["bench", "configs", "tests/gpu_suite", "tests/python", "pyproject.toml", "scripts/gpu-suite"]
# A machine with PyTorch may lack these. All are plain Python, so they serve every version of it.
PACKAGES = [
    *("pytest", "exceptiongroup", "iniconfig", "packaging", "pluggy", "pygments", "tomli"),
    *("pytest-xdist", "execnet", "opacus", "opt-einsum"),
]


def fill(root: Path) -> None:
    for name in COPIED:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if (SOURCE / name).is_dir():
            shutil.copytree(SOURCE / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(SOURCE / name, root / name)

    site = root / "build/python"
    flags = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", "--platform=any", "--target", str(site)]
    constraints = ["--constraint", str(SOURCE / "tests/python/requirements.txt")]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, *constraints, *PACKAGES], check=True)

    (wheel,) = SOURCE.glob("dist/fedring-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for program in (site / "fedring/bin").iterdir():
        program.chmod(0o755)
    (root / "build/bin").symlink_to("python/fedring/bin")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch, "gpu-suite"))
        print(shutil.make_archive(str(SOURCE / "dist/gpu-suite"), "gztar", scratch, "gpu-suite"))
