"""Drives a probe: a small program around a client library. probes/README.md has their language."""

from collections.abc import Iterable

from harness.client import Assignors, Change, Client, Consumer, Producer, Refusals
from harness.cluster import Cluster
from harness.process import Process
from harness.record import Record, Stored


def _stored(line: str) -> Stored | None:
    if not line.startswith("record "):
        return None
    _, partition, offset, record = line.split(" ", 3)
    return Stored(int(partition), int(offset), Record.from_line(record))


class ProbeProducer(Producer):
    def send(self, records: Iterable[Record]) -> None:
        self.process.write(record.to_line() for record in records)

    def close(self) -> list[Stored]:
        return sorted(filter(None, map(_stored, self.process.finish())))


class ProbeConsumer(Consumer):
    def _parse(self, line: str) -> Stored | None:
        return _stored(line)

    def changes(self) -> list[Change]:
        events = (line.split() for line in self.process.stdout if not line.startswith("record "))
        return [Change(kind == "assigned", frozenset(map(int, rest))) for kind, *rest in events]

    def close(self) -> None:
        self.process.finish()


class Dialogue:
    """A probe that answers each request with one line."""

    def __init__(self, cluster: Cluster, process: Process) -> None:
        self._cluster = cluster
        self.process = process

    def ask(self, request: str) -> str:
        answered = len(self.process.stdout)
        self.process.write([request])
        return self._cluster.wait(f"'{request}'", lambda: self.process.stdout[answered:])[0]


class Probe(Client):
    def __init__(
        self,
        command: list[str],
        assignors: Assignors = Client.assignors,
        refusals: Refusals = Client.refusals,
    ) -> None:
        self._command = command
        self.assignors = assignors
        self.refusals = refusals

    def _start(self, cluster: Cluster, role: str, *arguments: str) -> Process:
        command = [*self._command, role, cluster.bootstrap, *arguments]
        return cluster.sandbox.start(" ".join(["probe", role, *arguments]), command)

    def producer(self, cluster: Cluster, topic: str, *settings: str) -> Producer:
        return ProbeProducer(self._start(cluster, "produce", topic, *settings))

    def consumer(self, cluster: Cluster, topic: str, group: str, *settings: str) -> Consumer:
        return ProbeConsumer(self._start(cluster, "consume", topic, f"group.id={group}", *settings))

    def admin(self, cluster: Cluster) -> Dialogue:
        return Dialogue(cluster, self._start(cluster, "admin"))

    def transactor(self, cluster: Cluster, topic: str, *settings: str) -> Dialogue:
        return Dialogue(cluster, self._start(cluster, "transact", topic, *settings))
