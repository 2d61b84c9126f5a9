"""A part's folder, ports and processes, all of which are given up when it ends."""

import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from harness.process import PATIENCE, Process

T = TypeVar("T")

# Below the ephemeral range, so that no outgoing connection takes the port of a node that is down,
# and below the ports of the Rust tests.
PORTS = range(10_000, 12_000)
BLOCK = 20


class Sandbox(ExitStack[None]):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="stamplog-")))
        self._ports = self._claim_ports()
        self._processes: list[Process] = []

    def _claim_ports(self) -> Iterator[int]:
        """A listener on a block's first port keeps other runs away from the block."""
        for first in PORTS[::BLOCK]:
            try:
                self.enter_context(socket.create_server(("127.0.0.1", first)))
            except OSError:
                continue
            yield from filter(_is_free, range(first + 1, first + BLOCK))

    def port(self) -> int:
        return next(self._ports)

    def start(self, name: str, command: Sequence[str], user: str | None = None) -> Process:
        """Starts a process. If it exits before it is told to, the next wait fails."""
        process = Process(name, command, self.folder, user)
        self.callback(process.kill)
        self._processes.append(process)
        return process

    def run(self, name: str, command: Sequence[str], lines: Iterable[str] = ()) -> list[str]:
        """Runs a command with this input. It must succeed."""
        process = self.start(name, command)
        process.write(lines)
        output = process.finish()
        self._processes.remove(process)
        return output

    def check_processes(self) -> None:
        for process in self._processes:
            status = process.status
            assert process.may_end or status is None, f"{process.name} exited with status {status}"

    def wait(self, what: str, condition: Callable[[], T | None]) -> T:
        """Returns the condition's first true value."""
        began = time.monotonic()
        while not (value := condition()):
            self.check_processes()
            waited = time.monotonic() - began
            assert waited < PATIENCE, f"gave up waiting for {what}"
            time.sleep(min(0.01 + waited / 10, 0.25))
        return value

    def print_logs(self) -> None:
        for process in self._processes:
            # One that ended well was long ago, and would only hide the others.
            if process.may_end and process.status == 0 and process is not self._processes[-1]:
                continue
            state = "running" if process.status is None else f"status {process.status}"
            print(f"---- {process.name} ({state})", file=sys.stderr)
            for line in process.stdout[-5:] + process.stderr[-60:]:
                print(line[:400], file=sys.stderr)


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
