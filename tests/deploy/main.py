"""Runs the files of deploy/ in network namespaces. tests/deploy.sh starts it in one of its own."""

import signal
import sys
from pathlib import Path

import compose
import kubernetes
import systemd
from lab import open_lab, say

PARTS = {"compose": compose.check, "systemd": systemd.check, "kubernetes": kubernetes.check}


def main() -> None:
    hub, binary, *parts = sys.argv[1:]
    if unknown := set(parts) - PARTS.keys():
        sys.exit(f"deploy.sh: there is no part named {unknown.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for part in parts or PARTS:
        say(f"== {part}")
        with open_lab(hub, Path(binary).resolve()) as lab:
            PARTS[part](lab)
    say("all passed")


if __name__ == "__main__":
    main()
