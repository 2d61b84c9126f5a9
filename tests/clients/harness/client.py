"""A Kafka client as the scenarios see it. Settings are `NAME=VALUE`, with Kafka's names."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from harness.cluster import Cluster
from harness.process import Process
from harness.record import Record, Stored
from harness.secure import CA

# The default, except in librdkafka. Without it, an election on a busy machine could double records.
IDEMPOTENT = "enable.idempotence=true"


class Change(NamedTuple):
    gained: bool
    partitions: frozenset[int]


class Assignors(NamedTuple):
    """A client's values for `partition.assignment.strategy`."""

    range: str = "range"
    cooperative: str = "cooperative-sticky"


class Login(NamedTuple):
    mechanism: str
    user: str
    secret: str


class Refusals(NamedTuple):
    """What a client says when its login, a topic or a group is refused. These are librdkafka's."""

    login: str = "SASL authentication error"
    topic: str = "Broker: Topic authorization failed"
    group: str = "Group authorization failed"


class Producer(ABC):
    def __init__(self, process: Process) -> None:
        self.process = process

    @abstractmethod
    def send(self, records: Iterable[Record]) -> None: ...

    @abstractmethod
    def close(self) -> list[Stored] | None:
        """Fails unless all was acknowledged. Returns where, if the client tells."""


class Consumer(ABC):
    """A member of a group. It starts at the beginning where the group has no position."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._records: list[Stored] = []
        self._lines_read = 0

    @abstractmethod
    def _parse(self, line: str) -> Stored | None: ...

    @abstractmethod
    def changes(self) -> list[Change]: ...

    @abstractmethod
    def close(self) -> None:
        """Commits, and leaves the group."""

    def records(self) -> list[Stored]:
        """What it has delivered so far, in that order."""
        lines = self.process.stdout[self._lines_read :]
        self._lines_read += len(lines)
        self._records += filter(None, map(self._parse, lines))
        return self._records

    def assignment(self) -> frozenset[int]:
        held: frozenset[int] = frozenset()
        for gained, partitions in self.changes():
            held = held | partitions if gained else held - partitions
        return held


class Client(ABC):
    assignors = Assignors()
    refusals = Refusals()

    def settings(self, login: Login) -> list[str]:
        """For SASL over TLS, under librdkafka's names."""
        return [
            "security.protocol=SASL_SSL",
            f"ssl.ca.location={CA}",
            f"sasl.mechanism={login.mechanism}",
            f"sasl.username={login.user}",
            f"sasl.password={login.secret}",
        ]

    @abstractmethod
    def producer(self, cluster: Cluster, topic: str, *settings: str) -> Producer: ...

    @abstractmethod
    def consumer(self, cluster: Cluster, topic: str, group: str, *settings: str) -> Consumer: ...
