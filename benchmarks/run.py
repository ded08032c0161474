"""Measures statevcs beside git, and jj if it is on PATH, and prints a Markdown table.

python benchmarks/run.py [--quick] [speed] [idle] [history] [large] [rejoin] [disk]
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import disk
import peers
import scale
from rig import STATEVCS, Report

PARTS = {
    "speed": peers.speed,
    "idle": peers.idle,
    "history": scale.long_history,
    "large": scale.large_file,
    "rejoin": scale.rejoin,
    "disk": disk.disk,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmarks themselves")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    sizes = (100, 1000) if options.quick else (100, 10_000, 100_000)
    print("| Measure | Figure | Target: at most | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="statevcs-bench-") as name:
        scratch = Path(name)
        os.environ.update(
            HOME=name, XDG_STATE_HOME=name, XDG_CONFIG_HOME=name, JJ_USER="a", JJ_EMAIL="a@example.com"
        )
        try:
            for part in options.parts or PARTS:
                PARTS[part](scratch, Report(), sizes)
        finally:
            for store in scratch.glob("*/.statevcs"):
                subprocess.run([STATEVCS, "-C", store.parent, "stop"], capture_output=True)


if __name__ == "__main__":
    main()
