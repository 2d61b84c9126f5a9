"""Runs the chosen parts, each on a cluster of its own. `tests/clients.sh` starts this."""

import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from harness.cluster import Cluster
from harness.part import Part
from harness.paths import HERE
from harness.sandbox import Sandbox
from parts import confluent, connect, example, franz, java, kcat, streams, tools

PARTS = {
    "example": example.PART,
    "kcat": kcat.PART,
    "confluent": confluent.PART,
    "java": java.PART,
    "franz": franz.PART,
    "tools": tools.PART,
    "connect": connect.PART,
    "streams": streams.PART,
}
SETS = {"quick": ["example", "kcat", "confluent"], "all": list(PARTS)}


def run(stamplog: Path, name: str, only: str) -> bool:
    """Runs a part up to its first failure, after which its cluster may be in any state."""
    part: Part = PARTS[name]
    if part.installs:
        subprocess.run([HERE / "install.sh", *part.installs], check=True)
    print(f"{name}: {part.version()}", flush=True)
    began = time.monotonic()
    with Sandbox() as sandbox:
        try:
            cluster = Cluster(sandbox, stamplog)
            for title, scenario in part.scenarios.items():
                if only in ("", title):
                    start = time.monotonic()
                    print(f"  {title:<24}", end="", flush=True)
                    note = scenario(cluster)
                    cluster.check_nodes()
                    print(f"ok {time.monotonic() - start:5.1f} s  {note or ''}".rstrip())
        except Exception:
            print("FAILED", flush=True)
            sandbox.print_logs()
            traceback.print_exc()
            return False
    print(f"  passed in {time.monotonic() - began:.0f} s", flush=True)
    return True


def main(stamplog: str, *choices: str) -> int:
    names = [name for choice in choices or ["quick"] for name in SETS.get(choice, [choice])]
    runs = [(name.partition(":")[0], name.partition(":")[2]) for name in names]
    for name, only in runs:
        if name not in PARTS:
            print(f"no part '{name}': choose from {', '.join([*SETS, *PARTS])}", file=sys.stderr)
            return 2
        if only and only not in (known := PARTS[name].scenarios):
            print(f"no scenario '{only}': {name} has {', '.join(known)}", file=sys.stderr)
            return 2
    # An exception unwinds the sandbox, which the signals' default action would skip.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    failed = [name for name, only in runs if not run(Path(stamplog).resolve(), name, only)]
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
