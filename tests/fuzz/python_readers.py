"""The fuzzer for the Python package's readers. It takes libFuzzer's arguments, the first of which is the corpus."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fedring"]):
    import readers

for number, seed in enumerate(readers.seeds()):
    Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
    atheris.Setup(sys.argv, lambda data: readers.any_accepts(data, Path(folder)))
    atheris.Fuzz()
