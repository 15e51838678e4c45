"""What the benchmarks share: whole processes, measured from outside, and the real data."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PROMPTMIX = (sys.executable, "-m", "promptmix")


@dataclass(frozen=True)
class Usage:
    wall: float
    # Of the process and the children that it waited for.
    cpu: float
    # Of the largest single process.
    peak_mb: float
    output: str


def measure(
    command: Sequence[object],
    env: Mapping[str, object] | None = None,
    exit_codes: Sequence[int] = (0,),
) -> Usage:
    environment = {**os.environ, "NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    environment |= {name: str(value) for name, value in (env or {}).items()}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode not in exit_codes:
            sys.exit(f"{process.args!r} failed:\n{err.read()[-4000:]}")
        peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Usage(wall, usage.ru_utime + usage.ru_stime, peak_mb, out.read())


def real_datasets() -> Path:
    folder = os.environ.get("PROMPTMIX_TEST_DATA")
    if not folder:
        sys.exit("This benchmark reads real datasets: set PROMPTMIX_TEST_DATA.")
    return Path(folder).resolve() / "data/datasets"
