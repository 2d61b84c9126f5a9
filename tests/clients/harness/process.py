"""A child process whose output is collected line by line."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

# How long anything may take before it counts as stuck. Nothing waits this long when all is well.
PATIENCE = 90.0


class Process:
    """Make it on the main thread: the kernel kills it when the thread that made it ends."""

    def __init__(self, name: str, command: Sequence[str], folder: Path, user: str | None) -> None:
        self.name = name
        self.stdout: list[str] = []
        self.stderr: list[str] = []
        self.may_end = False
        become = [f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        # The caller's settings must not aim a command at another cluster or database.
        foreign = ("STAMPLOG_", "KCAT_", "KAFKA", "KGO_", "PG")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self._child = subprocess.Popen(
            ["setpriv", *become, "--pdeathsig=KILL", *command],
            cwd=folder,
            env=environment | {"HOME": str(folder), "no_proxy": "*"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._child.stdin
        self._stdin = self._child.stdin
        self._readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in ((self._child.stdout, self.stdout), (self._child.stderr, self.stderr))
        ]
        for reader in self._readers:
            reader.start()

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def write(self, lines: Iterable[str]) -> None:
        self._stdin.write("".join(f"{line}\n" for line in lines).encode())
        self._stdin.flush()

    def signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def end(self, patience: float = PATIENCE) -> int:
        """Closes its input, and waits for its exit status."""
        self.may_end = True
        with contextlib.suppress(BrokenPipeError):
            self._stdin.close()
        status = self._child.wait(patience)
        for reader in self._readers:
            reader.join(PATIENCE)
        return status

    def finish(self) -> list[str]:
        """Ends it, which must succeed, and returns its output."""
        status = self.end()
        assert status == 0, f"{self.name} exited with status {status}"
        return self.stdout

    def kill(self) -> None:
        """kill -9, of its children too."""
        if self.status is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        self.end()


def _collect(pipe: IO[bytes], lines: list[str]) -> None:
    with pipe:
        for line in pipe:
            lines.append(line.removesuffix(b"\n").decode(errors="replace"))
