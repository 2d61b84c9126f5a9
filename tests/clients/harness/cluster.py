"""Three nodes, seen through `stamplog` itself: the witness of what the Kafka clients do."""

import json
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from harness.process import PATIENCE, Process
from harness.record import Record, Stored
from harness.sandbox import Sandbox

NODES = range(3)
FREEZE_SECONDS = 0.1


class Cluster:
    name = "node"

    def __init__(self, sandbox: Sandbox, stamplog: Path) -> None:
        self.sandbox = sandbox
        self.wait = sandbox.wait
        self.stamplog = stamplog
        self.grpc, self._peers, self.kafka = (
            [f"127.0.0.1:{sandbox.port()}" for _ in NODES] for _ in range(3)
        )
        self.bootstrap = ",".join(self.kafka)
        self._nodes = [self._start(node) for node in NODES]
        self._wait_healthy()

    def _start(self, node: int) -> Process:
        peers = ",".join(f"{peer}={self._peers[peer]}" for peer in NODES)
        flags = f"--id {node} --data-dir {self.name}-{node} --peers {peers} {self._settings()}"
        flags += f" --listen {self.grpc[node]} --kafka-listen {self.kafka[node]} --http-listen off"
        command = [str(self.stamplog), "node", *flags.split()]
        return self.sandbox.start(f"{self.name} {node}", command)

    def _settings(self) -> str:
        return ""

    def _url(self) -> str:
        return f"stamplog://{','.join(self.grpc)}"

    def _wait_healthy(self) -> None:
        self.run(f"cluster status --wait {PATIENCE - 10:.0f}s")

    def kill(self, node: int) -> None:
        """kill -9, at the worst moment for the node's writers.

        First the others are frozen while it sends them batches, and then it is while they take
        those in. So the batches are replicated but never acknowledged. Their writers retry them,
        and only idempotence keeps them single.
        """
        victim = self._nodes[node]
        others = [process for process in self._nodes if process is not victim]
        for process in others:
            process.signal(signal.SIGSTOP)
        time.sleep(FREEZE_SECONDS)
        victim.signal(signal.SIGSTOP)
        for process in others:
            process.signal(signal.SIGCONT)
        time.sleep(FREEZE_SECONDS)
        victim.kill()

    def restart(self, node: int) -> None:
        self._nodes[node] = self._start(node)
        self._wait_healthy()

    def kill_in_turn(self, nodes: Iterable[int], wait_for_progress: Callable[[str], None]) -> None:
        """Work must be under way before each kill, and must go on without that node."""
        for node in nodes:
            wait_for_progress(f"before node {node} is killed")
            self.kill(node)
            wait_for_progress(f"while node {node} is down")
            self.restart(node)

    def check_nodes(self) -> None:
        """A panic in a connection's task would not end its node, and a client would just retry."""
        self.sandbox.check_processes()
        for node in self._nodes:
            assert not any("panicked" in line for line in node.stderr), f"{node.name} panicked"

    def _command(self, arguments: str) -> list[str]:
        return [str(self.stamplog), *arguments.split(), "--url", self._url()]

    def start(self, arguments: str) -> Process:
        return self.sandbox.start(f"stamplog {arguments}", self._command(arguments))

    def run(self, arguments: str, lines: Iterable[str] = ()) -> list[str]:
        """Runs `stamplog` with arguments that are split at spaces."""
        return self.sandbox.run(f"stamplog {arguments}", self._command(arguments), lines)

    def json(self, arguments: str) -> Any:
        return json.loads("\n".join(self.run(f"{arguments} --json")))

    def topics(self) -> list[str]:
        return [topic["name"].removeprefix("default/") for topic in self.json("topic list")]

    def groups(self) -> list[str]:
        return [group["name"].removeprefix("default/") for group in self.json("group list")]

    def transactions(self) -> dict[str, Any]:
        return {found["name"]: found for found in self.json("transaction list")}

    def partitions(self, topic: str, field: str) -> list[int]:
        """A field of each partition, once all have a primary."""

        def described() -> list[int] | None:
            states = self.json(f"topic describe {topic}")["partitions"]
            led = all(state["primary"] is not None for state in states)
            return [state[field] for state in states] if led else None

        return self.wait(f"the primaries of {topic}", described)

    def is_held_back(self, topic: str) -> bool:
        """Whether an open transaction keeps readers of committed records from the topic's end."""
        return self.partitions(topic, "stable_offset") != self.partitions(topic, "end_offset")

    def produce(self, topic: str, records: Iterable[Record], flags: str = "") -> None:
        self.run(f"produce {topic} --json {flags}", (record.to_json() for record in records))

    def consume(self, topic: str, flags: str = "") -> list[Stored]:
        lines = map(json.loads, self.run(f"consume {topic} --until-end --json {flags}"))
        return sorted(Stored(r["partition"], r["offset"], Record.from_json(r)) for r in lines)
