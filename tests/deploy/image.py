"""What the last stage of the Dockerfile gives a container, around a binary that is built."""

import json
import re
import shlex
import tomllib
from pathlib import Path

from lab import TOP, Lab, Machine, run


class Image:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        text = (TOP / "deploy/Dockerfile").read_text().replace("\\\n", "")
        package = tomllib.loads((TOP / "Cargo.toml").read_text())["workspace"]["package"]
        assert f"FROM rust:{package['rust-version']}-" in text, "it builds with another Rust"
        self.name = f"stamplog:{package['version']}"
        self.steps = re.findall(r"^([A-Z]+) (.*)", text.rpartition("\nFROM ")[2], re.MULTILINE)
        (self.user,) = self.all("USER")
        (self.volume,) = self.all("VOLUME")
        self.entrypoint: list[str] = json.loads(*self.all("ENTRYPOINT"))
        self.env = dict(it.split("=", 1) for it in self.all("ENV"))

    def all(self, instruction: str) -> list[str]:
        return [rest for name, rest in self.steps if name == instruction]

    def container(self, name: str, address: str) -> Machine:
        assert name == self.name, f"{name} is not this release's image"
        machine = self.lab.machine(address)
        (copy,) = self.all("COPY")
        machine.mounts[shlex.split(copy)[-1]] = (self.lab.binary, False)
        for step in self.all("RUN"):
            # This machine's own packages stand in.
            if not step.startswith("apt-get "):
                run(*machine.command(["sh", "-c", step], {}))
        return machine

    def fill_volume(self, machine: Machine, volume: Path) -> None:
        """Gives a new volume the owner and mode of the image's folder, as Docker does."""
        for tool in ("chown", "chmod"):
            run(tool, "--reference", machine.path(self.volume), volume)
