"""The compiled parts use the system's libraries. When one is missing, this says what to install."""

import importlib
import importlib.util
import re
import shutil
import subprocess
from typing import Any

# By the start of a library's file name.
_DEBIAN_PACKAGES = {
    "libfmt.": "libfmt9",
    "libhwy.": "libhwy1",
    "libopenblas.": "libopenblas0",
    "libpaho-mqtt3": "libpaho-mqtt1.3",
    "libpaho-mqttpp3.": "libpaho-mqttpp3-1",
    "libspdlog.": "libspdlog1.10",
    "libssl.": "libssl3",
    "libutf8proc.": "libutf8proc2",
    "libxxhash.": "libxxhash0",
    "libz.": "zlib1g",
}


def advice(*binaries: str) -> str | None:
    """What to do about the libraries that these binaries need and the system lacks, if there are any."""
    if not shutil.which("ldd"):
        return None
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, errors="replace", check=False)
    missing = sorted(set(re.findall(r"(\S+) => not found", listing.stdout)))
    if not missing:
        return None
    packages = [package for start, package in _DEBIAN_PACKAGES.items() if any(m.startswith(start) for m in missing)]
    remedy = f"; on Debian 12: sudo apt-get install {' '.join(packages)}" if packages else ""
    return f"fedring needs {', '.join(missing)}, which this system lacks{remedy}"


def core() -> Any:
    try:
        return importlib.import_module("fedring._core")
    except ImportError as error:
        spec = importlib.util.find_spec("fedring._core")
        if spec and spec.origin and (message := advice(spec.origin)):
            raise ImportError(message) from error
        raise
