"""An operator who types the commands of the docs as they are written."""

import json
import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lab import LIMIT_SECONDS, TOP, Lab, Machine, run, wait_for

README = "deploy/README.md"
OPERATIONS = "docs/operations.md"


def blocks(page: str, heading: str) -> list[list[str]]:
    """The commands of each shell block under a heading."""
    section = (TOP / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(r"```sh\n(.*?)```", section.replace("\\\n", ""), re.DOTALL)
    return [[re.sub(r"\s+# .*", "", line) for line in block.splitlines()] for block in found]


class Operator:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        tools = lab.folder / "bin"
        tools.mkdir()
        (tools / "stamplog").symlink_to(lab.binary)
        self.env = {"PATH": f"{tools}:{os.environ['PATH']}", "HOME": str(lab.folder)}
        # What stands in for the commands of an engine that is not here, by their patterns.
        self.stand_ins: dict[str, Callable[..., object]] = {}

    def type(self, line: str, machine: Machine | None = None) -> str:
        """Runs a line on the operator's own machine, or as root on another."""
        words = ["bash", "-euo", "pipefail", "-c", line]
        if machine is None:
            return run(*words, env=self.env, cwd=self.lab.work)
        machine.mounts["/work"] = (self.lab.work, True)
        return run(*machine.command(words, {**self.env, "HOST": machine.address}, cwd="/work"))

    def follow(self, block: list[str], machine: Machine | None = None) -> None:
        for line in block:
            for pattern, stand_in in self.stand_ins.items():
                if match := re.fullmatch(pattern, line):
                    stand_in(*([machine] if machine else []), *match.groups())
                    break
            else:
                if match := re.match(r"(?:export )?(\w+)=", line):
                    self.env[match[1]] = self.type(f'{line}; printf %s "${match[1]}"')
                else:
                    self.type(line, machine)

    def ask(self, command: str) -> Any:
        return json.loads(self.type(f"stamplog {command} --json"))

    def healthy_nodes(self) -> list[int]:
        return [node["id"] for node in self.ask("cluster status --wait 2m")["nodes"]]

    def read(self, topic: str) -> list[str]:
        return sorted(self.type(f"stamplog consume {topic} --until-end").splitlines())

    @contextmanager
    def writing(self, topic: str) -> Iterator[None]:
        """Writes to a new topic meanwhile. No write may fail, and each must be there once."""
        self.type(f"stamplog topic create {topic} --partitions 3")
        acks = self.lab.folder / f"{topic}.acks"
        with acks.open("wb") as file:
            producer = subprocess.Popen(
                ["stamplog", "produce", topic, "-K", ":", "--print-acks"],
                env=self.env,
                cwd=self.lab.work,
                stdin=subprocess.PIPE,
                stdout=file,
                bufsize=0,
            )
        self.lab.adopt(producer)
        sent: list[str] = []
        done = threading.Event()

        def feed() -> None:
            assert producer.stdin is not None
            with producer.stdin as pipe:
                while not done.wait(0.02):
                    sent.append(str(len(sent)))
                    pipe.write(f"{sent[-1]}:{sent[-1]}\n".encode())

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        try:
            wait_for("the first acknowledgement", acks.read_text)
            yield
        finally:
            done.set()
        assert producer.wait(LIMIT_SECONDS) == 0, "the producer failed"
        feeder.join()
        assert self.read(topic) == sorted(sent), f"{topic} differs from what was written"
