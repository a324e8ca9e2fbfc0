"""Where scripts/install-peers puts things, for the benchmarks."""

import os
import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1]


def peer(relative: str) -> Path:
    """The path of an installed file, after installing whatever is missing."""
    if subprocess.run([SCRIPTS / "install-peers"], check=False).returncode:
        raise SystemExit(1)
    return Path(os.environ.get("TUNE_PEERS") or Path.home() / ".cache/tooltune-peers").resolve() / relative
