"""Nodes are killed under a producer and a group's member."""

from harness.checks import equal, same
from harness.client import IDEMPOTENT, Client, Consumer, Producer
from harness.cluster import NODES, Cluster
from harness.part import Scenario
from harness.pump import pumping
from harness.record import Stored, number, numbered

PARTITIONS = 6
BURST = 5
# How far the producer may run ahead of the consumer. It bounds the run on a slow machine.
WINDOW = 3000


class Flow:
    """Numbered records on their way from a producer to a consumer."""

    def __init__(self, cluster: Cluster, producer: Producer, consumer: Consumer) -> None:
        self._cluster, self._producer, self._consumer = cluster, producer, consumer
        self.sent = 0

    def step(self) -> None:
        if self.sent < len(self._consumer.process.stdout) + WINDOW:
            self._producer.send(numbered(range(self.sent, self.sent + BURST)))
            self.sent += BURST

    def wait_for_progress(self, when: str) -> None:
        """Waits until each partition has delivered a record that has yet to be sent."""
        mark = self.sent + BURST

        def flowing() -> bool:
            records = self._consumer.records()
            return len({r.partition for r in records if number(r) >= mark}) == PARTITIONS

        self._cluster.wait(f"records on every partition {when}", flowing)


def _run(
    client: Client, cluster: Cluster, name: str, kills: int, *settings: str
) -> tuple[int, list[Stored]]:
    """Returns how many records were sent and the log, which the consumer has read exactly once."""
    cluster.run(f"topic create {name} --partitions {PARTITIONS}")
    consumer = client.consumer(cluster, name, name)
    producer = client.producer(cluster, name, *settings)
    flow = Flow(cluster, producer, consumer)
    first = cluster.partitions(name, "primary")[0]
    with pumping(flow.step, 0.003):
        cluster.kill_in_turn([*NODES[first:], *NODES[:first]][:kills], flow.wait_for_progress)
    acknowledged = producer.close()

    log = cluster.consume(name)
    if acknowledged is not None:
        equal("acknowledgements", len(acknowledged), flow.sent)
        equal("acknowledged, but not at that offset", set(acknowledged) - set(log), set())
    cluster.wait("the end of the log", lambda: set(log) <= set(consumer.records()))
    consumer.close()
    delivered = sorted(consumer.records(), key=lambda stored: stored.partition)
    same("what the group read", delivered, log)
    return flow.sent, log


def exactly_once(client: Client, cluster: Cluster, *settings: str) -> str:
    """Each node is killed in turn, and with it every primary and the group's coordinator."""
    sent, log = _run(client, cluster, "exactly-once", len(NODES), *settings)
    same("the numbers in the log", sorted(map(number, log)), range(sent))
    for partition in range(PARTITIONS):
        numbers = [number(stored) for stored in log if stored.partition == partition]
        same(f"the order of partition {partition}", numbers, sorted(numbers))
    return f"{sent} records, none lost or doubled"


def at_least_once(client: Client, cluster: Cluster) -> str:
    """For a producer that is not idempotent: its retries may double and reorder records."""
    sent, log = _run(client, cluster, "at-least-once", 1)
    same("the numbers in the log", sorted(set(map(number, log))), range(sent))
    return f"{sent} records, none lost; {len(log) - sent} doubled without idempotence"


def of_librdkafka(client: Client) -> dict[str, Scenario]:
    """Unlike the other clients, librdkafka is not idempotent by default."""
    return {
        "failover": lambda cluster: at_least_once(client, cluster),
        "idempotent-failover": lambda cluster: exactly_once(client, cluster, IDEMPOTENT),
    }
