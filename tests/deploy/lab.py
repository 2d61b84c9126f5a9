"""Machines on one bridge, each a network namespace with a root directory. None outlives the lab."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

TOP = Path(__file__).resolve().parents[2]
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
LIMIT_SECONDS = 180
STARTED = time.monotonic()

Process = subprocess.Popen[bytes]
Words = Sequence[str | Path]
T = TypeVar("T")


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}", flush=True)


def run(*words: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """The output of a command that must succeed."""
    done = subprocess.run(
        words,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    if done.returncode != 0:
        raise CommandError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class CommandError(Exception):
    pass


def wait_for(what: str, attempt: Callable[[], T | None]) -> T:
    """The first result that is true. A failed command or connection counts as a false one."""
    deadline, cause = time.monotonic() + LIMIT_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except (CommandError, OSError) as error:
            cause = error
        time.sleep(0.2)
    raise TimeoutError(f"waited in vain for {what}") from cause


def refusal(attempt: Callable[[], object]) -> str:
    """What a command that must fail has said."""
    try:
        attempt()
    except CommandError as error:
        return str(error).partition("\n")[2]
    raise AssertionError("it succeeded")


def stop(process: Process, seconds: float) -> None:
    """Stops a node as a service manager does, and expects a clean end."""
    process.terminate()
    assert process.wait(seconds) == 0, f"the node exited with {process.returncode}"


@dataclass
class Machine:
    namespace: str
    address: str
    root: Path
    # The folder or file outside for each path inside, and whether it can be written.
    mounts: dict[str, tuple[Path, bool]] = field(default_factory=dict)
    is_read_only: bool = False

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def command(
        self, words: Words, env: Mapping[str, str], user: str | None = None, cwd: str = "/"
    ) -> list[str]:
        """A command line that becomes `words` here. A `user` is UID:GID, without capabilities."""
        mounts: list[Words] = [["--bind", self.root, self.root]]
        for inside, (outside, is_writable) in self.mounts.items():
            if outside.is_dir():
                self.path(inside).mkdir(parents=True, exist_ok=True)
            else:
                self.path(inside).touch()
            mounts.append(["-o", "bind" if is_writable else "bind,ro", outside, self.path(inside)])
        if self.is_read_only:
            mounts.append(["-o", "remount,bind,ro", self.root])
        inner: list[str | Path] = ["chroot", self.root]
        if user is not None:
            uid, gid = user.split(":")
            inner += ["setpriv", "--reuid", uid, "--regid", gid, "--clear-groups"]
            inner += ["--no-new-privs", "--bounding-set=-all"]
        inner += ["env", "-i", "-C", cwd, *(f"{k}={v}" for k, v in {**env, "PATH": PATH}.items())]
        steps = [["mount", *it] for it in mounts] + [["exec", *inner, *words]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        # The mounts end with the process, since this also gives it a mount namespace.
        return ["ip", "netns", "exec", self.namespace, "sh", "-c", script]


class Lab:
    def __init__(self, hub: str, binary: Path, folder: Path, cleanup: ExitStack) -> None:
        self.hub, self.binary, self.folder, self.cleanup = hub, binary, folder, cleanup
        self.serials = itertools.count()
        self.names: dict[str, str] = {}
        # The operator's copy of the repository.
        self.work = folder / "work"
        shutil.copytree(TOP / "deploy", self.work / "deploy", ignore=shutil.ignore_patterns(".env"))
        self.hosts = folder / "hosts"
        self.hosts.touch()
        self.resolve("localhost", "127.0.0.1")
        run("mount", "--bind", self.hosts, "/etc/hosts")
        cleanup.callback(run, "umount", "/etc/hosts")
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "lab", "up", "address", "02:00:00:00:00:01", "type", "bridge")
        cleanup.callback(run, "ip", "link", "delete", "lab")
        run("ip", "address", "add", "10.0.0.1/24", "dev", "lab")

    def resolve(self, name: str, address: str) -> None:
        self.names[name] = address
        text = "".join(f"{address} {name}\n" for name, address in self.names.items())
        # In place and never shorter, since all machines have this file mounted and are reading it.
        with self.hosts.open("r+") as file:
            file.write(text.ljust(4000, "\n"))

    def machine(self, address: str) -> Machine:
        """A machine with this one's programs, but for those in /usr/local."""
        serial = next(self.serials)
        namespace, root = f"{self.hub}-{serial}", self.folder / f"root-{serial}"
        run("ip", "netns", "add", namespace)
        self.cleanup.callback(run, "ip", "netns", "delete", namespace)
        pair = ["type", "veth", "peer", "name", "eth0", "netns", namespace]
        run("ip", "link", "add", f"port{serial}", "up", "master", "lab", *pair)
        self.cleanup.callback(run, "ip", "link", "delete", f"port{serial}")
        run("ip", "-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            run("ip", "-n", namespace, "link", "set", link, "up")

        for folder in ("etc/systemd/system", "usr/local/bin", "var/lib", "var/backups", "dev"):
            (root / folder).mkdir(parents=True)
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        machine = Machine(namespace, address, root)
        for name in ("bin", "sbin", "lib", "lib64"):
            if Path("/usr", name).exists():
                (root / name).symlink_to(f"usr/{name}")
                machine.mounts[f"/usr/{name}"] = (Path("/usr", name), False)
        for path in ("/proc", "/dev/null", "/dev/urandom", "/etc/hosts"):
            machine.mounts[path] = (Path(path), False)
        return machine

    def spawn(self, name: str, words: Words) -> Process:
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.adopt(process)
        return process

    def adopt(self, process: Process) -> None:
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)


@contextmanager
def open_lab(hub: str, binary: Path) -> Iterator[Lab]:
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        try:
            yield Lab(hub, binary, Path(folder), cleanup)
        except Exception:
            for log in sorted(Path(folder).glob("*.log")):
                lines = log.read_text().splitlines()[-12:]
                print(f"--- {log.name}", *(it[:300] for it in lines), sep="\n", file=sys.stderr)
            raise
